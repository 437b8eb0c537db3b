//! One step up a stack. Not framehop's, which gives up on a function that signs its return address.

use std::sync::{LazyLock, Mutex};

use framehop::FrameAddress;
use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule,
    UnwindSection, Vendor,
};
use rustc_hash::FxHashMap;

use crate::module::{Module, UnwindSections};

pub type UnwindCache = gimli::UnwindContext<usize>;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    /// x29 and x30. Zero if they are not known.
    pub frame: u64,
    pub link: u64,
    /// A frame record may lie anywhere in its frame, so `stack` is only a lower bound after one.
    pub is_stack_vague: bool,
}

impl Registers {
    /// x29, x30, sp and pc in `enum perf_event_arm_regs`.
    pub const PERF_MASK: u64 = 0b1111 << 29;

    pub fn at(instruction: u64, stack: u64) -> Self {
        Self { instruction, stack, frame: 0, link: 0, is_stack_vague: false }
    }

    pub fn from_perf(values: &[u64]) -> Option<Self> {
        let &[frame, link, stack, instruction] = values else { return None };
        Some(Self { frame, link, ..Self::at(instruction, stack) })
    }
}

/// How a frame is laid out at one instruction.
#[derive(Clone, Copy)]
enum Rule {
    /// The caller's stack pointer is `bytes` above sp or x29. Its x29 and x30 are at offsets from
    /// there, or still in the registers.
    Described { is_from_frame: bool, bytes: i64, frame_at: Option<i64>, link_at: Option<i64> },
    /// x29 points at the caller's x29 and x30.
    Record,
}

/// The default one knows no file, and follows frame records.
#[derive(Default)]
pub struct Unwinder {
    sections: Option<UnwindSections>,
    /// `None` for an address without unwind data.
    rules: Mutex<FxHashMap<u64, Option<Rule>>>,
}

impl Unwinder {
    pub fn of(module: &Module) -> Self {
        Self { sections: Some(module.unwind_sections()), ..Self::default() }
    }

    /// The registers in the caller of the frame at `address`, which is an address in the file.
    pub fn caller(
        &self,
        address: FrameAddress,
        registers: Registers,
        cache: &mut UnwindCache,
        read_stack: impl Fn(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let Registers { stack, frame, link, is_stack_vague, .. } = registers;
        let (instruction, stack, frame, is_stack_vague) = match self.rule(address, cache)? {
            Rule::Record if frame < stack => return None,
            Rule::Record => {
                let top = frame.checked_add(16)?;
                (read_stack(frame + 8)?, top, read_stack(frame)?, true)
            }
            Rule::Described { is_from_frame, bytes, frame_at, link_at } => {
                let top = match frame_at {
                    _ if is_from_frame => frame.checked_add_signed(bytes),
                    Some(at) if is_stack_vague => frame.checked_add_signed(at.checked_neg()?),
                    _ => stack.checked_add_signed(bytes),
                };
                let top = top.filter(|&top| top > stack || (top == stack && link != 0))?;
                let saved = |at: Option<i64>, unsaved| {
                    at.map_or(Some(unsaved), |at| read_stack(top.wrapping_add_signed(at)))
                };
                (saved(link_at, link)?, top, saved(frame_at, frame)?, false)
            }
        };
        let caller = Registers::at(instruction & *ADDRESS_BITS, stack);
        (caller.instruction != 0).then_some(Registers { frame, is_stack_vague, ..caller })
    }

    fn rule(&self, address: FrameAddress, cache: &mut UnwindCache) -> Option<Rule> {
        const LEAF: Rule =
            Rule::Described { is_from_frame: false, bytes: 0, frame_at: None, link_at: None };
        let Some(sections) = &self.sections else { return Some(Rule::Record) };
        let at = address.address_for_lookup();
        let rule = *self.rules.lock().ok()?.entry(at).or_insert_with(|| read(sections, at, cache));
        // Such as an entry of the PLT.
        Some(rule.unwrap_or(if address.is_return_address() { Rule::Record } else { LEAF }))
    }
}

fn read(sections: &UnwindSections, address: u64, cache: &mut UnwindCache) -> Option<Rule> {
    let mut frames = EhFrame::new(sections.eh_frame.as_deref()?, LittleEndian);
    frames.set_vendor(Vendor::AArch64);
    let bases = BaseAddresses::default()
        .set_eh_frame(sections.eh_frame_svma.as_ref()?.start)
        .set_eh_frame_hdr(sections.eh_frame_hdr_svma.as_ref().map_or(0, |range| range.start));
    let header = sections.eh_frame_hdr.as_deref().map(|it| EhFrameHdr::new(it, LittleEndian));
    let header = header.and_then(|it| it.parse(&bases, 8).ok());
    let description = match header.as_ref().and_then(|header| header.table()) {
        Some(table) => table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset),
        None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
    };
    let row = description.ok()?.unwind_info_for_address(&frames, &bases, cache, address).ok()?;
    let saved_at = |register| match row.register(register) {
        RegisterRule::Offset(offset) => Some(offset),
        _ => None,
    };
    Some(match *row.cfa() {
        CfaRule::RegisterAndOffset { register: base @ (AArch64::SP | AArch64::X29), offset } => {
            Rule::Described {
                is_from_frame: base == AArch64::X29,
                bytes: offset,
                frame_at: saved_at(AArch64::X29),
                link_at: saved_at(AArch64::X30),
            }
        }
        // The size of a frame with SVE registers is an expression.
        _ => Rule::Record,
    })
}

/// Those that pointer authentication leaves alone, which are the same for every process.
#[expect(unsafe_code, reason = "one instruction")]
static ADDRESS_BITS: LazyLock<u64> = LazyLock::new(|| {
    // Bit 55 would make it the kernel's.
    let mut bits: u64 = (1 << 55) - 1;
    // SAFETY: `xpaclri` changes only x30, and does nothing where there is no authentication.
    unsafe { std::arch::asm!("hint 7", inout("x30") bits, options(nomem, nostack)) };
    bits
});
