// An interpreter in the manner of LuaJIT's: its state is in its frame, and it has no handler table.
.include "aarch64/function.inc"

// Calls its first argument, with the second on top of the stack.
BEGIN interpret
    .cfi_personality 0x1b, personality
    stp x1, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    blr x0
    ldp x0, x30, [sp], 16
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
END interpret
