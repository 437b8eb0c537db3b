// First instructions that are hard to move. Each function takes a number and returns one.
.include "aarch64/function.inc"

BEGIN lone_return
    ret
END lone_return

BEGIN jump_away
    b .Lthere
END jump_away

BEGIN jump_target, lands=0
.Lthere:
    bti c
    add x0, x0, 11
    ret
END jump_target

.macro BRANCHES name, branch:vararg
BEGIN \name
    \branch 1f
    add x0, x0, 100
1:  ret
END \name
.endm

BRANCHES cbz_first, cbz x0,
BRANCHES tbz_first, tbz x0, 1,

// Its flags come from the function before.
BEGIN condition_first
    cmp x0, 4
    b takes_flags
END condition_first
BRANCHES takes_flags, b.lt

BEGIN adr_first
    adr x2, .Lnumbers
    ldr x2, [x2]
    add x0, x0, x2
    ret
END adr_first

BEGIN adrp_first
    adrp x2, counter
    ldr x3, [x2, :lo12:counter]
    add x0, x0, x3
    str x0, [x2, :lo12:counter]
    ret
END adrp_first

.macro LOADS name, load, register, move:vararg
BEGIN \name
    \load \register, .Lnumbers
    \move
    add x0, x0, x2
    ret
END \name
.endm

LOADS literal_x_first, ldr, x2, nop
LOADS literal_w_first, ldr, w2, nop
LOADS literal_signed_first, ldrsw, x2, nop
LOADS literal_s_first, ldr, s1, fmov w2, s1
LOADS literal_d_first, ldr, d1, fmov x2, d1
LOADS literal_q_first, ldr, q1, mov x2, v1.d[1]
LOADS prefetch_first, prfm, pldl1keep, mov x2, 1

    .balign 16
.Lnumbers:
    .quad 0x0123456789abcdef, 0x1122334455667788

// Goes round until x0 is negative. `back` leads to 1.
.macro LOOPS name, padding, back:vararg
BEGIN \name
1:  subs x0, x0, 2
    cset x2, ge
    .rept \padding
        nop
    .endr
    b.lt 2f
    \back 1b
2:  ret
END \name
.endm

LOOPS loops_to_the_entry, 0, b.ge
LOOPS loops_to_the_entry_from_afar, 50, b.ge
LOOPS loops_by_cbnz_from_afar, 50, cbnz x2,
LOOPS loops_by_tbz_from_afar, 50, tbz x0, 63,
LOOPS loops_by_b_from_afar, 50, b

BEGIN loops_to_the_second
    mov x2, 0
1:  add x2, x2, x0
    subs x0, x0, 1
    b.ge 1b
    mov x0, x2
    ret
END loops_to_the_second

BEGIN entered_by_another
    add x0, x0, 1
.Linside:
    add x0, x0, x0, lsl 1
    ret
END entered_by_another

BEGIN enters_another
    add x0, x0, 1000
    b .Linside
END enters_another

BEGIN jumps_by_register
    adr x16, .Lthere
    br x16
END jumps_by_register

BEGIN calls_at_once
    ENTER
    bl .Lthere
    add x0, x0, 1
    LEAVE
    ret
END calls_at_once

// Takes the function to call in its second argument.
BEGIN calls_by_register
    ENTER
    blr x1
    LEAVE
    ret
END calls_by_register

BEGIN bti_first, lands=0
    bti c
    add x0, x0, 7
    ret
END bti_first

BEGIN signs_first, lands=0
    paciasp
    .cfi_negate_ra_state
    add x0, x0, 8
    autiasp
    .cfi_negate_ra_state
    ret
END signs_first

BEGIN signs_with_key_b, lands=0
    .cfi_b_key_frame
    pacibsp
    .cfi_negate_ra_state
    add x0, x0, 9
    autibsp
    .cfi_negate_ra_state
    ret
END signs_with_key_b

BEGIN loops_to_after_signing, lands=0
    paciasp
    .cfi_negate_ra_state
1:  subs x0, x0, 3
    b.ge 1b
    autiasp
    .cfi_negate_ra_state
    ret
END loops_to_after_signing

// No room: each begins where the one before ends.
BEGIN packed_first
    ret
END packed_first
BEGIN packed_second, 4
    ret
END packed_second

BEGIN calls_before_saving
    mov x15, x30
    .cfi_register x30, x15
    bl .Lthere
    mov x30, x15
    .cfi_restore x30
    ret
END calls_before_saving

BEGIN finds_its_address
    mov x15, x30
    .cfi_register x30, x15
    bl 1f
1:  adr x0, 1b
    sub x0, x0, x30
    ret x15
END finds_its_address

BEGIN returns_by_another_register
    mov x15, x30
    .cfi_register x30, x15
    mov x30, 0
    b returns_to_x15
END returns_by_another_register

BEGIN returns_to_x15
    .cfi_register x30, x15
    add x0, x0, 5
    ret x15
END returns_to_x15

BEGIN table_leads_to_the_entry
    mov x2, 0
.Lagain:
    bti j
    add x2, x2, 1
    adr x3, .Ltable
    subs x0, x0, 1
    cset x4, lt
    ldrsw x4, [x3, x4, lsl 2]
    add x3, x3, x4
    br x3
.Ldone:
    bti j
    mov x0, x2
    ret
END table_leads_to_the_entry

    .globl without_unwind_data
    .type without_unwind_data, %function
without_unwind_data:
    bti c
    mvn x0, x0
    ret
    .size without_unwind_data, . - without_unwind_data

// Its data reads as a jump to its first instruction, then as no instruction at all.
BEGIN holds_data
1:  ldr x0, 2f
    ret
2:  .long 0x14000000 | ((1b - 2b) >> 2 & 0x3ffffff), 0xffffffff
END holds_data

// Any store between the two would make it go round for ever.
BEGIN exclusive_first
    adrp x2, counter
    add x2, x2, :lo12:counter
    b adds_exclusively
END exclusive_first

BEGIN adds_exclusively
1:  ldxr x3, [x2]
    add x3, x3, x0
    stxr w4, x3, [x2]
    cbnz w4, 1b
    mov x0, x3
    ret
END adds_exclusively

.section .rodata
.balign 4
.Ltable:
    .long .Lagain - .Ltable, .Ldone - .Ltable

.data
.balign 8
counter:
    .quad 0
