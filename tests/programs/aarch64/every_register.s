// `through_registers(in, out, has_sve)` loads every register from `in`, calls a function that
// changes none, and stores them all in `out`. Both are a `struct registers` of every_register.c.
.include "aarch64/function.inc"
.arch_extension sve

// From or to the structure at x0, all but x0 itself.
.macro GENERAL move
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28
        \move x\n, [x0, 8 * \n]
    .endr
.endm

.macro VECTORS move
    add x1, x0, 256
    ldr x2, [sp, 24]
    cbz x2, 1f
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \move z\n, [x1, \n, mul vl]
    .endr
    add x1, x1, 32 * 256
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        \move p\n, [x1, \n, mul vl]
    .endr
    b 2f
1:  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \move q\n, [x1, 16 * \n]
    .endr
2:
.endm

.macro CALLEE_SAVED move
    .irp n, 19,20,21,22,23,24,25,26,27,28
        \move x\n, [sp, 32 + 8 * (\n - 19)]
    .endr
    .irp n, 8,9,10,11,12,13,14,15
        \move d\n, [sp, 112 + 8 * (\n - 8)]
    .endr
.endm

BEGIN changes_nothing
    nop
    ret
END changes_nothing

BEGIN through_registers
    ENTER 176
    stp x1, x2, [sp, 16]
    CALLEE_SAVED str
    VECTORS ldr
    ldp x1, x2, [x0, 232]
    ldr x3, [x0, 248]
    msr nzcv, x1
    msr fpsr, x2
    msr fpcr, x3
    GENERAL ldr
    ldr x0, [x0]
    bl changes_nothing
    mov x30, x0
    ldr x0, [sp, 16]
    str x30, [x0]
    GENERAL str
    mrs x1, nzcv
    mrs x2, fpsr
    mrs x3, fpcr
    stp x1, x2, [x0, 232]
    str x3, [x0, 248]
    msr fpcr, xzr
    VECTORS str
    CALLEE_SAVED ldr
    LEAVE 176
    ret
END through_registers
