//! Whether a stopped thread can call `dlopen`: it must not be within the allocator, the loader or a
//! signal handler, and must have stack to spare.

use std::ops::Range;

use framehop::FrameAddress;
use procfs::process::Process;

use super::glibc;
use super::stop::Memory;
use crate::arch::UnwindCache;
use crate::arch::context::Context;
use crate::maps::{Known, Mapped, Maps};

/// `dlopen` takes about 8 KiB, and the frame up to 12.
const SPARE_STACK_BYTES: u64 = 24 << 10;
const STACK_WORDS: usize = 8 << 10;
/// At most, in glibc's `_start`.
const START_BYTES: u64 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Code {
    Program,
    Libc,
    /// Its locks may be held.
    Forbidden,
}

pub struct SafePoints {
    modules: Vec<(Range<u64>, Code, Mapped)>,
    /// Then the program's own code cannot be told from the allocator's.
    has_own_allocator: bool,
    signal_return: u64,
    /// The executable's `_start`. It calls libc, which calls `main`, and that is no callback.
    start: Range<u64>,
}

impl SafePoints {
    pub fn new(maps: &Maps, known: &Known, signal_return: u64) -> Self {
        let executable = std::fs::read_link(maps.directory.join("exe")).unwrap_or_default();
        let mut has_own_allocator = false;
        let modules = known.mapped(maps).map(|(area, mapped)| {
            let allocates =
                || maps.open(area).is_some_and(|it| glibc::exports(&it, ["malloc"]) != [None]);
            let code = match () {
                () if glibc::is_loader(area) => Code::Forbidden,
                () if glibc::is_libc(area) || area.is_vdso() => Code::Libc,
                () if area.file_name().starts_with("libpthread") => Code::Libc,
                () if !allocates() => Code::Program,
                () if area.path == executable => {
                    has_own_allocator = true;
                    Code::Program
                }
                () => Code::Forbidden,
            };
            // Now, rather than while a thread waits.
            mapped.file.unwinder();
            (area.range.start..mapped.bias + mapped.file.module.span().end, code, mapped)
        });
        let modules = modules.collect();
        let start = entry_point(maps).map_or(0..0, |entry| entry..entry + START_BYTES);
        Self { modules, has_own_allocator, signal_return, start }
    }

    pub fn uses_glibcs_allocator(&self) -> bool {
        // The loader is one.
        let forbidden = self.modules.iter().filter(|(_, code, _)| *code == Code::Forbidden);
        !self.has_own_allocator && forbidden.count() <= 1
    }

    /// With `allows_callbacks`, libc may have called the program, as `qsort` does. It seldom holds
    /// a lock then, but it does around `fork`.
    pub fn include(&self, context: &Context, memory: &Memory, allows_callbacks: bool) -> bool {
        let frames = self.walk(context, memory);
        let in_libc = |code: &&Code| **code == Code::Libc;
        let innermost = frames.iter().take_while(in_libc).count();
        let outermost = frames[innermost..].iter().rev().take_while(in_libc).count();
        let between = &frames[innermost..frames.len() - outermost];
        let is_waiting = context.is_blocked() && !context.waits_for_lock();
        // `write` itself holds no lock, but the same call from deeper within libc may.
        let is_direct_call = innermost == 1 && context.system_call().is_some();
        !frames.contains(&Code::Forbidden)
            && (allows_callbacks || !between.contains(&Code::Libc))
            && (is_waiting || (!self.has_own_allocator && (innermost == 0 || is_direct_call)))
    }

    /// From the innermost frame, as far as the unwind data leads.
    fn walk(&self, context: &Context, memory: &Memory) -> Vec<Code> {
        let mut registers = context.registers();
        let top = registers.stack;
        let stack: Vec<u64> = memory.read_up_to(top, STACK_WORDS);
        let read = |address: u64| stack.get(address.checked_sub(top)? as usize / 8).copied();
        let (mut frames, mut cache) = (Vec::new(), UnwindCache::default());
        while frames.len() < STACK_WORDS {
            let module = self.modules.iter().find(|it| it.0.contains(&registers.instruction));
            let is_handler = registers.instruction == self.signal_return;
            frames.push(module.map_or(Code::Program, |it| match is_handler {
                true => Code::Forbidden,
                false => it.1,
            }));
            let caller = module.and_then(|(_, _, Mapped { file, bias })| {
                let address = match (frames.len(), registers.instruction - bias) {
                    (1, address) => FrameAddress::InstructionPointer(address),
                    (_, address) => FrameAddress::from_return_address(address)?,
                };
                file.unwinder().caller(address, registers, &mut cache, read)
            });
            let caller = caller.filter(|it| !self.start.contains(&it.instruction));
            let Some(caller) = caller else { break };
            registers = caller;
        }
        frames
    }
}

fn entry_point(maps: &Maps) -> Option<u64> {
    let process = Process::new_with_root(maps.directory.clone()).ok()?;
    process.auxv().ok()?.get(&libc::AT_ENTRY).copied()
}

/// A coroutine's stack or a signal stack has no known end. A thread's own ends at its descriptor.
pub fn has_spare_stack(stack: u64, descriptor: u64, maps: &Maps) -> bool {
    maps.at(stack).is_some_and(|area| {
        let is_own = area.path.as_os_str() == "[stack]"
            || ((stack..area.range.end).contains(&descriptor) && area.path.as_os_str().is_empty());
        is_own && stack - area.range.start >= SPARE_STACK_BYTES
    })
}
