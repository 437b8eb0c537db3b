//! Thinning: how often a thread times each function, so that timing takes about 1% of its time.
//!
//! Every timed call runs up a debt of some hundred times its cost, which passing time pays off. The
//! thread's debt sets a price: the time that should pass, on average, between two timed calls of one
//! function. A function saves up for a few calls. If it runs out while the thread is in debt, it is
//! timed a quarter as often; if its savings overflow, twice as often. So a rare function is always timed,
//! and a slow one too, because a long call gets its price back.

use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::segment::Pacing;
use vtop_abi::slot::{MAX_LEVEL, Slot};

use crate::calibration;
use crate::thread::Area;

/// A call's debt over its calibrated cost. More than 100, as a real call finds the caches cold.
const DEBT_PER_COST: u64 = 512;
/// The same for a cost that is measured.
const DEBT_PER_TICK: u64 = 100;
/// The ticks of debt that a thread may run up before any function is thinned: some 50 ms.
const ALLOWANCE: u64 = 1 << 27;
/// What a thread other than the first starts with, so that many short ones stay cheap.
const FIRST_ALLOWANCE: u64 = ALLOWANCE / 8;
/// The price doubles with every so many ticks of debt.
const DOUBLING_SHIFT: u32 = 23;
const MAX_DOUBLINGS: u64 = 13;
/// From here on the thread runs thousands of functions, and cannot afford the usual calls of each.
const CROWDED_DOUBLINGS: u32 = 11;
/// How many calls a function can save up for, unless the thread is crowded.
const SAVINGS: u32 = 16;
/// A call of this many ticks, about 100 µs, is always worth timing.
const SLOW_CALL: u64 = 1 << 18;
/// A function's account is kept in coarser units, to fit 32 bits.
const COARSE_SHIFT: u32 = 6;

pub fn begin(pacing: &Pacing, now: u64, seed: u32, is_first_thread: bool) {
    let allowance = if is_first_thread { ALLOWANCE } else { FIRST_ALLOWANCE };
    pacing.paid_until.store(now.saturating_sub(allowance), Relaxed);
    pacing.random.store(seed ^ now as u32, Relaxed);
}

/// Charges one timed call, and sets how many pass before the next. Returns the level at which this
/// one was picked.
#[inline]
pub fn charge(pacing: &Pacing, slot: &Slot, now: u64) -> u8 {
    let (price, debt) = charge_thread(pacing, now);
    let crowding = ((debt >> DOUBLING_SHIFT) as u32).saturating_sub(CROWDED_DOUBLINGS);
    let old_level = slot.level.load(Relaxed);
    // The collector cuts a countdown short when a function has calmed down.
    let forced = old_level > 0 && slot.was_forced();
    let mut level = if forced { old_level / 2 } else { old_level };

    let coarse_now = (now >> COARSE_SHIFT) as u32;
    let limit = price.saturating_mul(SAVINGS >> crowding);
    let mut savings = coarse_now.wrapping_sub(slot.paid_until.load(Relaxed));
    if savings > limit {
        let excess = limit.leading_zeros() - savings.leading_zeros();
        savings = if level > 0 { limit / 2 } else { limit };
        level = level.saturating_sub(excess.max(1) as u8);
    }
    if savings >= price {
        savings -= price;
    } else if debt > 0 && level < MAX_LEVEL {
        level = (level + 2 + crowding as u8).min(MAX_LEVEL);
        savings = price;
    }
    slot.paid_until.store(coarse_now.wrapping_sub(savings), Relaxed);
    slot.level.store(level, Relaxed);
    if level > 0 {
        slot.mark_skipped();
        slot.grant(random_interval(pacing, level));
    }
    if forced { 0 } else { old_level }
}

/// Returns the price in coarse ticks, and by how much the thread is over its allowance.
#[inline]
fn charge_thread(pacing: &Pacing, now: u64) -> (u32, u64) {
    let debt_per_call = calibration::cost_ticks() * DEBT_PER_COST;
    let paid_until = pacing.paid_until.load(Relaxed).max(now.saturating_sub(ALLOWANCE));
    let paid_until = (paid_until + debt_per_call).min(now + (MAX_DOUBLINGS << DOUBLING_SHIFT));
    pacing.paid_until.store(paid_until, Relaxed);
    let debt = paid_until.saturating_sub(now);
    let price = (debt_per_call << (debt >> DOUBLING_SHIFT) >> COARSE_SHIFT) as u32;
    pacing.price.store(price, Relaxed);
    (price, debt)
}

/// Charges what else a timed call has cost.
pub fn charge_ticks(pacing: &Pacing, ticks: u64) {
    let paid_until = pacing.paid_until.load(Relaxed);
    pacing
        .paid_until
        .store(paid_until.saturating_add(ticks.saturating_mul(DEBT_PER_TICK)), Relaxed);
}

/// Random, so that a function is not timed in step with a pattern in its calls. The mean is one less
/// than two to the power of `level`.
#[inline]
fn random_interval(pacing: &Pacing, level: u8) -> u16 {
    ((u64::from(random(pacing)) * ((2 << level) - 1)) >> 32) as u16
}

#[inline]
pub fn random(pacing: &Pacing) -> u32 {
    let random = pacing.random.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    pacing.random.store(random, Relaxed);
    random
}

/// Remembers a timed call for [`leave`], in the place of whichever shares its entry.
#[inline]
pub fn enter(pacing: &Pacing, position: u64, slot: u32, now: u64) {
    let call = &pacing.open[position as usize % pacing.open.len()];
    call.entered.store(now, Relaxed);
    call.position.store(position as u32, Relaxed);
    call.slot.store(slot, Relaxed);
    pacing.innermost.store(position, Relaxed);
}

/// Returns whether a jump to `target` may leave a timed call.
#[inline]
pub fn jump(pacing: &Pacing, target: u64) -> bool {
    let innermost = pacing.innermost.load(Relaxed);
    pacing.innermost.store(target, Relaxed);
    innermost < target
}

#[inline]
pub fn leave(area: Area, position: u64, now: u64) {
    let pacing = &area.header().pacing;
    pacing.innermost.store(position + 1, Relaxed);
    let call = &pacing.open[position as usize % pacing.open.len()];
    if call.position.load(Relaxed) == position as u32 {
        refund_if_slow(area, call.slot.load(Relaxed), now.wrapping_sub(call.entered.load(Relaxed)));
    }
}

#[inline]
pub fn refund_if_slow(area: Area, slot: u32, ticks: u64) {
    if ticks >= SLOW_CALL {
        let account = &area.slot(slot).paid_until;
        let refund = area.header().pacing.price.load(Relaxed).wrapping_mul(2);
        account.store(account.load(Relaxed).wrapping_sub(refund), Relaxed);
    }
}
