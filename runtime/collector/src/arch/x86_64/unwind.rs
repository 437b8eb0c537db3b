//! One step up a stack.

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};

use crate::module::{Module, UnwindData};

pub type UnwindCache = CacheX86_64;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    /// Zero if it is not known.
    pub frame: u64,
}

impl Registers {
    /// rbp, rsp and rip in `enum perf_event_x86_regs`.
    pub const PERF_MASK: u64 = 0b111 << 6;

    pub fn at(instruction: u64, stack: u64) -> Self {
        Self { instruction, stack, frame: 0 }
    }

    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let &[frame, stack, instruction] = values else { return None };
        Some(Self { instruction, stack, frame })
    }
}

/// The default one knows no file, and follows frame pointers.
#[derive(Default)]
pub struct Unwinder(UnwinderX86_64<UnwindData>);

impl Unwinder {
    pub fn of(module: &Module) -> Self {
        let (span, mut unwinder) = (module.span(), UnwinderX86_64::new());
        let sections = module.unwind_sections();
        let range = span.start..span.end;
        unwinder.add_module(framehop::Module::new(String::new(), range, span.start, sections));
        Self(unwinder)
    }

    /// The registers in the caller of the frame at `address`, which is an address in the file.
    pub fn caller(
        &self,
        address: FrameAddress,
        registers: Registers,
        cache: &mut UnwindCache,
        read_stack: impl Fn(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let mut state = UnwindRegsX86_64::new(address.address(), registers.stack, registers.frame);
        let mut read = |address| read_stack(address).ok_or(());
        let instruction = self.0.unwind_frame(address, &mut state, cache, &mut read).ok()??;
        Some(Registers { instruction, stack: state.sp(), frame: state.bp() })
    }
}
