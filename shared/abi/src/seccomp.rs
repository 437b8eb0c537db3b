//! Whether a seccomp filter could end a program for a system call of vtop's.

use bytemuck::{Pod, Zeroable};

use crate::arch::AUDIT_ARCH;

/// `BPF_MAXINSNS`.
pub const MAX_INSTRUCTIONS: usize = 4096;

/// `struct sock_filter`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

/// What the accumulator may hold when an instruction is reached. Zero if it never is.
const NUMBER: u8 = 1;
const ARCH: u8 = 2;
const ANYTHING: u8 = 3;

/// Whether any arguments make the call fatal. A filter only jumps forwards, so one pass tells.
pub fn may_kill(filter: &[Instruction], number: u32) -> bool {
    let mut reached = [0; MAX_INSTRUCTIONS];
    reached[0] = ANYTHING;
    for (index, &Instruction { code, if_true, if_false, operand }) in filter.iter().enumerate() {
        let Some(&held @ 1..) = reached.get(index) else { continue };
        let mut go_on = |skipped: usize, held: u8| {
            if let Some(next) = reached.get_mut(index + 1 + skipped) {
                *next |= held;
            }
        };
        let value = match held {
            NUMBER => Some(number),
            ARCH => Some(AUDIT_ARCH),
            _ => None,
        };
        let is_taken = match (code, operand) {
            (0x06, action) if !is_fatal(action) => continue,
            _ if code & 7 == 0x06 => return true,
            (0x15, _) => value.map(|value| value == operand),
            (0x25, _) => value.map(|value| value > operand),
            (0x35, _) => value.map(|value| value >= operand),
            (0x45, _) => value.map(|value| value & operand != 0),
            _ if code != 0x05 && code & 7 == 0x05 => None,
            other => {
                match other {
                    (0x05, skipped) => go_on(skipped as usize, held),
                    (0x20, 0) => go_on(0, NUMBER),
                    (0x20, 4) => go_on(0, ARCH),
                    (0x54, mask) if value.is_some_and(|it| it & mask == it) => go_on(0, held),
                    _ => go_on(0, ANYTHING),
                }
                continue;
            }
        };
        for (skipped, way) in [(if_true, true), (if_false, false)] {
            if is_taken != Some(!way) {
                go_on(skipped.into(), held);
            }
        }
    }
    false
}

/// `SECCOMP_RET_KILL_PROCESS`, `_KILL_THREAD` or `_TRAP`.
fn is_fatal(action: u32) -> bool {
    matches!(action >> 16, 0x8000 | 0 | 3)
}

/// Every system call that the runtime and the loading of it make once a program is under way.
pub const USED: &[u32] = crate::arch::USED_SYSTEM_CALLS;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_returns_that_a_call_can_reach_count() {
        const KILL: u32 = 0x8000_0000;
        const ALLOW: u32 = 0x7fff_0000;
        const ERRNO: u32 = 0x5_0001;
        // Call 41 fails for one first argument, and call 42 is fatal for it.
        let filter = [
            (0x20, 0, 0, 4),
            (0x15, 0, 8, AUDIT_ARCH),
            (0x20, 0, 0, 0),
            (0x15, 0, 3, 41),
            (0x20, 0, 0, 16),
            (0x15, 0, 5, 40),
            (0x06, 0, 0, ERRNO),
            (0x15, 0, 3, 42),
            (0x20, 0, 0, 16),
            (0x15, 0, 1, 40),
            (0x06, 0, 0, KILL),
            (0x06, 0, 0, ALLOW),
        ]
        .map(|(code, if_true, if_false, operand)| Instruction {
            code,
            if_true,
            if_false,
            operand,
        });
        assert_eq!([0, 41, 42].map(|number| may_kill(&filter, number)), [false, false, true]);
    }
}
