//! Private copies of the functions that compiled code calls on its own. Taken from libc, they might
//! be the program's replacements, and they would change vector registers.

core::arch::global_asm!(
    r#"
    .text
    .balign 4
    .macro vtop_private name
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .endm

    .cfi_startproc
    vtop_private memmove
    sub x3, x0, x1
    cmp x3, x2
    b.hs 3f
2:  subs x2, x2, #1
    ldrb w3, [x1, x2]
    strb w3, [x0, x2]
    b.ne 2b
    ret

    vtop_private memcpy
3:  mov x3, x0
    b 5f
4:  ldp x4, x5, [x1], #16
    stp x4, x5, [x3], #16
5:  subs x2, x2, #16
    b.hs 4b
    adds x2, x2, #16
    b.eq 7f
6:  ldrb w4, [x1], #1
    strb w4, [x3], #1
    subs x2, x2, #1
    b.ne 6b
7:  ret

    vtop_private memset
    and x1, x1, #0xff
    mov x3, #0x0101010101010101
    mul x1, x1, x3
    mov x3, x0
    b 3f
2:  stp x1, x1, [x3], #16
3:  subs x2, x2, #16
    b.hs 2b
    adds x2, x2, #16
    b.eq 5f
4:  strb w1, [x3], #1
    subs x2, x2, #1
    b.ne 4b
5:  ret

    vtop_private bcmp
    vtop_private memcmp
    mov x3, x0
    mov w0, #0
2:  cbz x2, 3f
    ldrb w0, [x3], #1
    ldrb w4, [x1], #1
    sub x2, x2, #1
    subs w0, w0, w4
    b.eq 2b
3:  ret

    vtop_private strlen
    add x1, x0, #1
2:  ldrb w2, [x0], #1
    cbnz w2, 2b
    sub x0, x0, x1
    ret
    .cfi_endproc
    "#
);
