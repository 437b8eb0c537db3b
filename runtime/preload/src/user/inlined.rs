//! The hooks of `-finstrument-functions`.
//!
//! A real call has been counted by its stub already. But the compiler also calls the hooks where it
//! has inlined a function, and those calls become a region of their own.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::user::{INLINED_GROUP, InlinedCall, Scratch};

use super::symbols;
use crate::libraries::{Library, as_own_work};
use crate::names::Name;
use crate::{named, names, probe};

type Hook = extern "C" fn(u64, u64);

/// The program may have hooks of its own in a library, which these must not hide.
struct Next(&'static CStr, AtomicUsize);

static NEXT_ENTER: Next = Next(c"__cyg_profile_func_enter", AtomicUsize::new(0));
static NEXT_EXIT: Next = Next(c"__cyg_profile_func_exit", AtomicUsize::new(0));

impl Next {
    #[inline]
    fn call(&self, function: u64, call_site: u64) {
        // SAFETY: it is null or a hook.
        let known = unsafe { core::mem::transmute::<usize, Option<Hook>>(self.1.load(Relaxed)) };
        known.unwrap_or_else(|| self.find())(function, call_site);
    }

    #[cold]
    fn find(&self) -> Hook {
        extern "C" fn nothing(_: u64, _: u64) {}
        // SAFETY: this is its type.
        let found = as_own_work(|| unsafe { Library::NEXT.find::<Hook>(self.0) });
        let hook = found.unwrap_or(nothing);
        self.1.store(hook as usize, Relaxed);
        hook
    }
}

/// `caller` is where the hook returns to, and `stack` where that stands.
pub extern "C" fn enter(function: u64, call_site: u64, caller: u64, stack: u64) {
    let name =
        symbols::name(function, caller, |name| names::intern([name?, INLINED_GROUP.as_bytes()]));
    if let Some((name, (_, area))) = name.and_then(|name| Some((name, probe::area()?))) {
        let open = &area.user().own;
        // Neither `longjmp` nor Clang's exceptions call the other hook.
        while end_if(open, |call| call.stack.load(Relaxed) < stack && !is_from(call, call_site)) {}
        let depth = open.inlined_depth.load(Relaxed);
        if let Some(call) = open.inlined.get(depth as usize) {
            open.inlined_depth.store(depth + 1, Relaxed);
            call.function.store(function, Relaxed);
            call.call_site.store(call_site, Relaxed);
            call.stack.store(stack, Relaxed);
            call.name.store(name.0, Relaxed);
            named::begin(Some(name));
        } else {
            named::count_untimed(name);
        }
    }
    NEXT_ENTER.call(function, call_site);
}

pub extern "C" fn exit(function: u64, call_site: u64, caller: u64, stack: u64) {
    if let Some((_, area)) = probe::area_even_if_silenced() {
        let open = &area.user().own;
        let is_it = |call: &InlinedCall| {
            call.function.load(Relaxed) == function && is_from(call, call_site)
        };
        let is_leaving = caller == call_site;
        let is_gone = |call: &InlinedCall| {
            call.stack.load(Relaxed) < stack && (is_leaving || !is_from(call, call_site))
        };
        while end_if(open, is_gone) {}
        end_if(open, is_it);
    }
    NEXT_EXIT.call(function, call_site);
}

/// An inlined call is given the call site of the function that it lies in.
#[inline]
fn is_from(call: &InlinedCall, call_site: u64) -> bool {
    call.call_site.load(Relaxed) == call_site
}

/// Ends the innermost inlined call if `is_over` says so.
#[inline]
fn end_if(open: &Scratch, is_over: impl Fn(&InlinedCall) -> bool) -> bool {
    let outer = open.inlined_depth.load(Relaxed).wrapping_sub(1);
    let Some(call) = open.inlined.get(outer as usize).filter(|call| is_over(call)) else {
        return false;
    };
    let name = Name(call.name.load(Relaxed));
    open.inlined_depth.store(outer, Relaxed);
    named::end_where(|open| open == name);
    true
}
