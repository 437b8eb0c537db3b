//! Takes values from the plugins to the collector.

use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::note::{Note, Topic};

use super::interface::{CALLBACK_BUFFER_FULL, CALLBACK_OK, CALLBACK_TRACE_OFF, TimedValue};
use super::loading::Metric;
use crate::{notes, probe};

/// `told` is how much of a sum the collector has.
pub fn read_current(metric: &Metric, id: i32, told: &AtomicU64, is_after_entry: bool) {
    let Some(bits) = metric.functions.get_current_value.map(|read| read(id)) else { return };
    let growth = bits.wrapping_sub(told.load(Relaxed)) as i64;
    // A sum that falls has started again.
    let value = if metric.is_sum { growth.max(0) as f64 } else { metric.properties.value(bits) };
    let note = Note::new(Topic::CounterValue, metric.counter.0.into());
    let note = Note { level: is_after_entry.into(), ..note };
    let write = |(control, area)| notes::write_to(control, area, note, &[value.to_bits()]);
    if (metric.is_sum && growth <= 0) || probe::area_even_if_silenced().and_then(write).is_some() {
        told.store(bits, Relaxed);
    }
}

pub fn read_all(metric: &Metric, id: i32) {
    let mut first = core::ptr::null();
    let count = metric.functions.get_all_values.map_or(0, |read| read(id, &mut first));
    for at in 0..if first.is_null() { 0 } else { count as usize } {
        // SAFETY: the plugin has given an array of this many.
        send(metric, unsafe { first.add(at).read() });
    }
}

pub extern "C" fn callback(token: *const c_void, value: TimedValue) -> i32 {
    // SAFETY: it is the token that the plugin was given.
    let metric = unsafe { token.cast::<Metric>().as_ref() };
    let Some(metric) = metric.filter(|_| super::are_wanted()) else { return CALLBACK_TRACE_OFF };
    // Without perf, nothing else tells the collector whose thread this is.
    if let Some((_, area)) = probe::area()
        && super::seats::has_work(area)
        && metric.functions.owns_this_thread()
    {
        super::seats::leave_out(area);
        probe::record_with(|now| Note::new(Topic::OwnThread, 0).at(now));
    }
    send(metric, value).map_or(CALLBACK_BUFFER_FULL, |()| CALLBACK_OK)
}

/// They may come by the million at once, so this waits for room.
fn send(metric: &Metric, TimedValue { ticks, bits }: TimedValue) -> Option<()> {
    if ticks != 0 {
        let (control, area) = probe::area_even_if_silenced()?;
        probe::insist_on_room(control, area);
        let note = Note::new(Topic::CounterValue, metric.counter.0.into());
        notes::write_to(control, area, note, &[metric.properties.value(bits).to_bits(), ticks])?;
    }
    Some(())
}
