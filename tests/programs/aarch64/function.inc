// A global function with unwind data, aligned as a compiler would unless `align` is 4.
// PROTECTED is defined where the C code is built with -mbranch-protection.
.macro BEGIN name, align=16, lands=1
    .balign \align
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
    .ifdef PROTECTED
    .if \lands
        bti c
    .endif
    .endif
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

// A frame of `bytes`, with its record at the bottom.
.macro ENTER bytes=16
    stp x29, x30, [sp, -\bytes]!
    .cfi_def_cfa_offset \bytes
    .cfi_offset x29, -\bytes
    .cfi_offset x30, 8 - \bytes
    mov x29, sp
.endm

.macro LEAVE bytes=16
    ldp x29, x30, [sp], \bytes
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
.endm

.ifdef PROTECTED
    // GNU_PROPERTY_AARCH64_FEATURE_1_AND, with BTI and PAC.
    .section .note.gnu.property, "a"
    .balign 8
    .long 4, 16, 5
    .asciz "GNU"
    .long 0xc0000000, 4, 3, 0
.endif
.section .note.GNU-stack, "", %progbits
.text
