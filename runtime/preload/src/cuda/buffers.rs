//! Gives CUPTI its buffers, and copies their records to the collector when they come back.

use core::ffi::{CStr, c_char, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use rustix::thread::sched_yield;
use vtop_abi::gpu::{KERNEL_NAME_WORD, RECORD_WORDS, RING_RECORDS, kind};
use vtop_abi::segment::{Control, mode};

use super::cupti::Cupti;
use crate::memory::Mapping;
use crate::{clock, names, probe, process};

/// CUPTI holds a buffer back until the last of its kernels has ended, so a large one would keep a
/// busy GPU off the screen.
const BUFFER_BYTES: usize = 4096;
const BUFFERS_PER_MAPPING: usize = 64;

/// Each starts with the address of the next.
static FREE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static FREE_LOCK: Lock = Lock(AtomicBool::new(false));
static RING_LOCK: Lock = Lock(AtomicBool::new(false));

struct Lock(AtomicBool);

impl Lock {
    fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        while self.0.swap(true, Acquire) {
            sched_yield();
        }
        let result = work();
        self.0.store(false, Release);
        result
    }
}

pub extern "C" fn request(buffer: &mut *mut u8, bytes: &mut usize, max_records: &mut usize) {
    *buffer = FREE_LOCK.hold(|| {
        if FREE.load(Relaxed).is_null() {
            let more = Mapping::anonymous(BUFFERS_PER_MAPPING * BUFFER_BYTES);
            let Some(more) = more.map(Mapping::leak) else { return ptr::null_mut() };
            for index in 0..BUFFERS_PER_MAPPING {
                // SAFETY: it lies within the new mapping.
                unsafe { free(more.cast::<u8>().add(index * BUFFER_BYTES)) };
            }
        }
        // SAFETY: the list is not empty, and holds what `free` has written.
        FREE.swap(unsafe { FREE.load(Relaxed).cast::<*mut u8>().read() }, Relaxed)
    });
    (*bytes, *max_records) = (BUFFER_BYTES, 0);
}

/// # Safety
/// `buffer` must be writable and unused, and the lock held.
unsafe fn free(buffer: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { buffer.cast::<*mut u8>().write(FREE.swap(buffer, Relaxed)) };
}

pub extern "C" fn complete(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    bytes: usize,
    used: usize,
) {
    if let Some((cupti, control)) = Cupti::get().zip(process::control()) {
        hand_over(cupti, control, buffer, used);
        let mut dropped = 0;
        (cupti.dropped_records)(context, stream, &mut dropped);
        control.gpu.dropped_records.fetch_add(dropped as u64, Relaxed);
    }
    // One of another size is that of an earlier client.
    if bytes == BUFFER_BYTES && !buffer.is_null() {
        // SAFETY: CUPTI has given it back.
        FREE_LOCK.hold(|| unsafe { free(buffer) });
    }
}

fn hand_over(cupti: &Cupti, control: &Control, buffer: *mut u8, used: usize) {
    write_clock(cupti, control, kind::CLOCK, 0);
    let (mut record, end) = (ptr::null(), buffer as usize + used);
    while used > 0 && (cupti.next_record)(buffer, used, &mut record) == 0 {
        let mut words = [0; RECORD_WORDS];
        let count = RECORD_WORDS.min((end - record as usize) / size_of::<u64>());
        // SAFETY: the record is aligned, and this stays within the buffer.
        unsafe { ptr::copy_nonoverlapping(record, words.as_mut_ptr(), count) };
        if words[0] as u32 == kind::CONCURRENT_KERNEL {
            // SAFETY: it is null, or a string of CUPTI's.
            let name = unsafe {
                (words[KERNEL_NAME_WORD] as *const c_char).as_ref().map(|it| CStr::from_ptr(it))
            };
            let name = name.and_then(|name| names::intern([name.to_bytes()]));
            words[KERNEL_NAME_WORD] = name.map_or(0, |name| name.0.into());
        }
        if !write(control, words) {
            control.gpu.dropped_records.fetch_add(1, Relaxed);
        }
    }
}

/// The tightest of three tries, as an interrupt may fall between the two clocks.
pub fn write_clock(cupti: &Cupti, control: &Control, kind: u32, flushed_ticks: u64) -> Option<()> {
    let read = |_| {
        let (before, mut time) = (clock::now()?, 0);
        (cupti.timestamp)(&mut time);
        Some((clock::now()?.wrapping_sub(before), time, before))
    };
    let (gap, time, before) = (0..3).filter_map(read).min()?;
    let mut words = [0; RECORD_WORDS];
    words[..4].copy_from_slice(&[kind.into(), time, before + gap / 2, flushed_ticks]);
    write(control, words).then_some(())
}

/// This is CUPTI's thread or vtop's, so it can wait for a collector that is only behind.
fn write(control: &Control, words: [u64; RECORD_WORDS]) -> bool {
    let gpu = &control.gpu;
    RING_LOCK.hold(|| {
        let position = gpu.written.0.load(Relaxed);
        let has_room = || position.wrapping_sub(gpu.read.0.load(Acquire)) < RING_RECORDS as u64;
        let is_detached = || control.mode.0.load(Relaxed) & mode::DETACHED != 0;
        if !probe::wait_for_collector(control, || has_room() || is_detached()) || !has_room() {
            return false;
        }
        let record = &gpu.records[position as usize % RING_RECORDS];
        record.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        gpu.written.0.store(position + 1, Release);
        true
    })
}
