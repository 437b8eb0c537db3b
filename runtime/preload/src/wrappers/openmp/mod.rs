//! OpenMP's constructs as named regions, from either runtime. See [`vtop_abi::openmp`].

pub mod gomp;
pub mod ompt;
mod places;

use vtop_abi::openmp::Kind;

pub use self::gomp::run_body;
pub use self::places::{MAX_PLACES, forget_names};
use crate::named;

#[inline]
fn innermost() -> Option<Kind> {
    places::kind_of(named::innermost()?)
}

#[inline]
fn end(is_it: impl Fn(Kind) -> bool) {
    if !end_if_innermost(&is_it) {
        named::end_where(|name| places::kind_of(name).is_some_and(&is_it));
    }
}

/// For an end that the runtime may report without a beginning. A region that lies too deep to be
/// known is taken for the right one.
#[inline]
fn end_if_innermost(is_it: impl Fn(Kind) -> bool) -> bool {
    named::end_innermost_if(|name| name.is_none_or(|it| places::kind_of(it).is_some_and(is_it)))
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
    let is_leftover = |kind| is_worksharing(kind) || is_task(kind);
    while named::end_innermost_if(|name| name.and_then(places::kind_of).is_some_and(is_leftover)) {}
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
