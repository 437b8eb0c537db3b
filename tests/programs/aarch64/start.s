// In place of Debian's start files, which have no landing pads and so turn BTI off for a program.
.set PROTECTED, 1
.include "aarch64/function.inc"

BEGIN _start
    .cfi_undefined x30
    mov x29, 0
    mov x30, 0
    mov x5, x0
    ldr x1, [sp]
    add x2, sp, 8
    mov x3, 0
    mov x4, 0
    mov x6, sp
    adrp x0, :got:main
    ldr x0, [x0, :got_lo12:main]
    bl __libc_start_main
    brk 0
END _start

.data
.balign 8
.globl __dso_handle
.hidden __dso_handle
__dso_handle:
    .quad __dso_handle
