//! The system's own libraries.

use vtop_abi::hook::Hook;
use vtop_abi::plan::Plan;

use super::{load, load_checked, named, regions, system_library};
use crate::module::{Module, Modules, Treatment};

fn hooks(module: &Module) -> Vec<Hook> {
    let entries = Plan::parse(module.plan()).unwrap().hooks;
    entries.iter().map(|entry| Hook::ALL[entry.hook as usize]).collect()
}

#[test]
fn nearly_every_function_of_a_library_is_counted() {
    for name in ["libm.so.6", "libstdc++.so.6", "libgfortran.so.5"] {
        let module = load_checked(&system_library(name));
        let described = module.describe();
        assert_eq!(module.treatment(), Treatment::Patched);
        assert!(described.functions > 500, "{described:?}");
        assert!(described.patched * 100 >= described.functions * 99, "{described:?}");
    }
}

#[test]
fn glibc_is_hooked_and_counted_only_at_its_api() {
    let libc = load_checked(&system_library("libc.so.6"));
    let loader = load_checked(&system_library(super::processor::LOADER));
    assert_eq!(hooks(&loader), [Hook::LoaderChanged]);
    for hook in [Hook::Exit, Hook::Fork, Hook::Clone, Hook::Execve, Hook::Longjmp, Hook::Syscall] {
        assert!(hooks(&libc).contains(&hook), "{hook:?}");
    }
    assert_eq!(libc.treatment(), Treatment::Runtime);
    for name in ["free", "realloc", "pthread_mutex_lock", "pthread_mutex_trylock", "read", "poll"] {
        assert!(named(&libc, name).counted, "{name}");
    }
    assert!(!named(&libc, "qsort").counted);
    let malloc = named(&libc, "malloc");
    assert_eq!((malloc.counted, &*malloc.group), (true, "Runtime"));
    // Named after the ifunc, or by a debug file.
    assert!(regions(&libc).filter(|region| region.name.contains("strlen")).count() > 1);
}

#[test]
fn other_runtimes_are_left_alone() {
    let vdso = Modules::new(None, Default::default(), true).vdso().unwrap();
    assert!(regions(&vdso).any(|region| region.name == "clock_gettime"));
    for module in [vdso, load(&system_library("libgcc_s.so.1"))] {
        let plan = Plan::parse(module.plan()).unwrap();
        assert_eq!(module.treatment(), Treatment::Runtime);
        assert!(plan.code.is_empty() && plan.edits.is_empty() && !plan.covered.is_empty());
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_unwind_sections_serve_at_any_bias() {
    use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
    use framehop::{FrameAddress, Unwinder};

    const BIAS: u64 = 0x7000_0000_0000;
    const STACK: u64 = 0x1000;
    let libc = load(&system_library("libc.so.6"));
    let span = BIAS + libc.span().start..BIAS + libc.span().end;
    let mut unwinder = UnwinderX86_64::new();
    unwinder.add_module(framehop::Module::new(
        String::new(),
        span.clone(),
        span.start,
        libc.unwind_sections(),
    ));
    let entry = BIAS + named(&libc, "malloc").offset;
    let caller = unwinder.unwind_frame(
        FrameAddress::InstructionPointer(entry),
        &mut UnwindRegsX86_64::new(entry, STACK, 2 * STACK),
        &mut CacheX86_64::<framehop::MayAllocateDuringUnwind>::new(),
        &mut |address| Ok(address + 1),
    );
    assert_eq!(caller, Ok(Some(STACK + 1)));
}
