//! The way in for a collector that has stopped the process. See [`vtop_abi::visit`].

use vtop_abi::visit::state;

use super::system;
use crate::visit;

core::arch::global_asm!(
    r#"
    .text
    .balign 4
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
    mov eax, {armed}
    mov ecx, {idle}
    lock cmpxchg [rip + {state}], ecx
3:  cmp dword ptr [rip + {state}], {working}
    jne 4f
    mov eax, {nanosleep}
    lea rdi, [rip + 2b]
    xor esi, esi
    syscall
    jmp 3b
    // The collector reads the result there.
4:  mov rdi, rax
    mov eax, {sigreturn}
    syscall
5:  int3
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
