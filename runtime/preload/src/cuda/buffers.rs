//! Gives CUPTI its buffers, and copies their records to the collector when they come back.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use rustix::thread::sched_yield;
use vtop_abi::gpu::{KERNEL_NAME_WORD, KERNEL_START_WORD, RECORD_WORDS, RING_RECORDS, kind};
use vtop_abi::nvidia::CUPTI_ERROR_MAX_LIMIT_REACHED;
use vtop_abi::segment::{Control, mode};

use super::cupti::Cupti;
use crate::memory::Mapping;
use crate::{clock, names, probe, process};

/// CUPTI holds a buffer back until the last of its kernels has ended. So one gets only as many
/// records as would take this long, going by the latest kernels.
const FILL_NS: u64 = 100_000_000;
const RECORD_BYTES: usize = 4096 - 3 * size_of::<u64>();
const BUFFERS_PER_MAPPING: usize = 64;

#[repr(C)]
struct Buffer {
    records: UnsafeCell<[u8; RECORD_BYTES]>,
    /// Zero while it is free.
    lent_ticks: AtomicU64,
    next_free: AtomicPtr<Buffer>,
    next: AtomicPtr<Buffer>,
}

static ALL: AtomicPtr<Buffer> = AtomicPtr::new(ptr::null_mut());
static FREE: AtomicPtr<Buffer> = AtomicPtr::new(ptr::null_mut());
static FREE_LOCK: Lock = Lock(AtomicBool::new(false));
static RING_LOCK: Lock = Lock(AtomicBool::new(false));
/// It halves with each buffer.
static LONGEST_KERNEL_NS: AtomicU64 = AtomicU64::new(FILL_NS);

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

fn follow(link: &AtomicPtr<Buffer>) -> Option<&'static Buffer> {
    // SAFETY: a link is null or leads to a buffer, and none is ever unmapped.
    unsafe { link.load(Acquire).as_ref() }
}

/// The lock must be held.
fn push(list: &AtomicPtr<Buffer>, buffer: &Buffer, link: &AtomicPtr<Buffer>) {
    link.store(list.load(Relaxed), Relaxed);
    list.store(ptr::from_ref(buffer).cast_mut(), Release);
}

pub extern "C" fn request(records: &mut *mut u8, bytes: &mut usize, max_records: &mut usize) {
    let buffer = FREE_LOCK.hold(|| {
        if follow(&FREE).is_none() {
            let more = Mapping::anonymous(size_of::<[Buffer; BUFFERS_PER_MAPPING]>())?.leak();
            // SAFETY: the mapping has this size, and zeroes are a valid buffer.
            for buffer in unsafe { &*more.cast::<[Buffer; BUFFERS_PER_MAPPING]>() } {
                push(&ALL, buffer, &buffer.next);
                push(&FREE, buffer, &buffer.next_free);
            }
        }
        follow(&FREE).inspect(|buffer| FREE.store(buffer.next_free.load(Relaxed), Relaxed))
    });
    buffer.inspect(|buffer| buffer.lent_ticks.store(clock::now().unwrap_or(1), Relaxed));
    *records = buffer.map_or(ptr::null_mut(), |buffer| buffer.records.get().cast());
    *bytes = RECORD_BYTES;
    *max_records =
        (FILL_NS / LONGEST_KERNEL_NS.load(Relaxed).clamp(FILL_NS / 128, FILL_NS)) as usize;
}

/// After a flush: no work that was launched before these ticks is still running.
pub fn held_since() -> Option<u64> {
    let all = core::iter::successors(follow(&ALL), |buffer| follow(&buffer.next));
    all.map(|buffer| buffer.lent_ticks.load(Relaxed)).filter(|&ticks| ticks != 0).min()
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
    if bytes == RECORD_BYTES
        // SAFETY: a buffer starts with its records.
        && let Some(own) = unsafe { buffer.cast::<Buffer>().as_ref() }
    {
        own.lent_ticks.store(0, Relaxed);
        FREE_LOCK.hold(|| push(&FREE, own, &own.next_free));
    }
}

fn hand_over(cupti: &Cupti, control: &Control, buffer: *mut u8, used: usize) {
    write_clock(cupti, control, kind::CLOCK, 0);
    let (mut record, end) = (ptr::null(), buffer as usize + used);
    let mut longest_ns = LONGEST_KERNEL_NS.load(Relaxed) / 2;
    while used > 0
        && let result = (cupti.next_record)(buffer, used, &mut record)
        && result != CUPTI_ERROR_MAX_LIMIT_REACHED
    {
        if result != 0 {
            // It stops at a record that is not complete, and there is no way past that.
            control.gpu.dropped_records.fetch_add(1, Relaxed);
            break;
        }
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
            longest_ns = longest_ns
                .max(words[KERNEL_START_WORD + 1].saturating_sub(words[KERNEL_START_WORD]));
        }
        if kind::TRACED.contains(&(words[0] as u32)) && !write(control, words) {
            control.gpu.dropped_records.fetch_add(1, Relaxed);
        }
    }
    LONGEST_KERNEL_NS.store(longest_ns, Relaxed);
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
