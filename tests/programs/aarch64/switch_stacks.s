// `switch_stacks(save, load)`: a coroutine switch, as libraries write it.
.include "aarch64/function.inc"

.macro CALLEE_SAVED move
    \move d8, d9, [sp]
    \move d10, d11, [sp, 16]
    \move d12, d13, [sp, 32]
    \move d14, d15, [sp, 48]
    \move x19, x20, [sp, 64]
    \move x21, x22, [sp, 80]
    \move x23, x24, [sp, 96]
    \move x25, x26, [sp, 112]
    \move x27, x28, [sp, 128]
    \move x29, x30, [sp, 144]
.endm

BEGIN switch_stacks
    sub sp, sp, 160
    .cfi_def_cfa_offset 160
    CALLEE_SAVED stp
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    CALLEE_SAVED ldp
    add sp, sp, 160
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
END switch_stacks
