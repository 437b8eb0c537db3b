//! The way in for a collector that has stopped the process. See [`vtop_abi::visit`].

use vtop_abi::visit::state;

use super::system;
use crate::visit;

core::arch::global_asm!(
    r#"
    .text
    .balign 8
    .globl vtop_door
    .hidden vtop_door
vtop_door:
    .long {work} - vtop_door
    .long vtop_wait - vtop_door
    .long 4f - vtop_door
    .long 5f - vtop_door
    .long {state} - vtop_door
    .long {stack} - vtop_door
2:  .quad 0, 200000

vtop_wait:
    adrp x9, {state}
    add x9, x9, :lo12:{state}
    mov w10, #{idle}
6:  ldaxr w11, [x9]
    cmp w11, #{armed}
    b.ne 3f
    stlxr w11, w10, [x9]
    cbnz w11, 6b
3:  ldar w11, [x9]
    cmp w11, #{working}
    b.ne 4f
    mov x8, #{nanosleep}
    adr x0, 2b
    mov x1, #0
    svc #0
    b 3b
    // The collector reads the result in x0.
4:  mov x8, #{sigreturn}
    svc #0
5:  brk #0
    "#,
    work = sym visit::work,
    state = sym visit::STATE,
    stack = sym visit::STACK,
    armed = const state::ARMED,
    idle = const state::IDLE,
    working = const state::WORKING,
    nanosleep = const system::NANOSLEEP,
    sigreturn = const system::RT_SIGRETURN,
);
