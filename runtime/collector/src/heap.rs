//! The collector's own heap. Most of what a short run costs is page faults, so it asks for few.

#![expect(unsafe_code, reason = "an allocator, and settings that only libc has")]

use std::alloc::{GlobalAlloc, Layout, System};

use rustix::mm::{Advice, madvise};

/// The size of a huge page, and of the smallest block that gets a mapping of its own.
const LARGE_BYTES: usize = 2 << 20;

/// By default each thread grows a heap of its own a page at a time, and every large block is mapped
/// anew. The process must have one thread.
pub fn tune() {
    let sizes = [libc::M_TOP_PAD, libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD];
    let sizes = sizes.map(|setting| (setting, LARGE_BYTES as i32));
    for (setting, value) in sizes.into_iter().chain([(libc::M_ARENA_MAX, 1)]) {
        // SAFETY: there is no other thread.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// libc's allocator, with huge pages for large blocks.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

#[inline]
fn advised(block: *mut u8, bytes: usize) -> *mut u8 {
    if bytes >= LARGE_BYTES && !block.is_null() {
        // With its header, since libc cannot resize a mapping whose parts differ.
        let lead = block.addr() % rustix::param::page_size();
        // SAFETY: the advice changes no content.
        let _ = unsafe { madvise(block.sub(lead).cast(), lead + bytes, Advice::LinuxHugepage) };
    }
    block
}

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as the caller promises.
        advised(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}
