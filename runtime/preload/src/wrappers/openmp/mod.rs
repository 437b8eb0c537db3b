//! OpenMP's constructs as named regions, from either runtime. See [`vtop_abi::openmp`].

pub mod gomp;
pub mod ompt;
mod places;

use vtop_abi::openmp::Kind;
use vtop_abi::segment::OpenRegions;

pub use self::gomp::run_body;
pub use self::places::{MAX_PLACES, forget_names};
use crate::named;

#[inline]
fn innermost() -> Option<Kind> {
    places::kind_of(named::innermost()?)
}

/// Regions this deep are not remembered, so an end that is due ends the innermost unseen.
#[inline]
fn is_too_deep() -> bool {
    named::depth() as usize > OpenRegions::ENTRIES
}

#[inline]
fn end(is_it: impl Fn(Kind) -> bool) {
    named::end_where(|name| places::kind_of(name).is_some_and(&is_it));
}

/// For an end that the runtime may report without a beginning.
#[inline]
fn end_if_innermost(is_it: impl Fn(Kind) -> bool) {
    if is_too_deep() || innermost().is_some_and(is_it) {
        named::end_innermost();
    }
}

#[inline]
fn is_worksharing(kind: Kind) -> bool {
    matches!(kind, Kind::Loop | Kind::Sections)
}

#[inline]
fn is_task(kind: Kind) -> bool {
    matches!(kind, Kind::Task | Kind::ResumedTask)
}

/// Ends what cannot be open at a barrier or at the end of a wait, but whose end was not reported:
/// a cancelled loop, or an untied task that another thread has seen to its end.
#[inline]
fn end_leftovers() {
    while innermost().is_some_and(|kind| is_worksharing(kind) || is_task(kind)) && !is_too_deep() {
        named::end_innermost();
    }
}

#[inline]
fn end_parallel() {
    end_leftovers();
    end(|kind| kind == Kind::Parallel);
}

/// A thread from the runtime's pool begins its part of a parallel region.
#[inline]
fn end_idle() {
    end_leftovers();
    end(|kind| kind == Kind::Idle);
}

/// It has done its part. Neither runtime tells it when the others have.
#[inline]
fn begin_idle() {
    end_parallel();
    named::begin(places::Key::unknown(Kind::Idle).name());
}
