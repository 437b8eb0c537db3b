//! The instructions that the tests of shapes need, for aarch64.

pub const LOADER: &str = "ld-linux-aarch64.so.1";
pub const SYNTAX: &str = ".arch armv8.5-a+sve";
/// Where the data of `holds_data` begins.
pub const DATA_AT: u64 = 8;

/// Each function's name and instructions.
pub const COUNTED: [(&str, &str); 12] = [
    ("roomy", "mov x0, 1; add x0, x0, 1000; ret"),
    ("pointed_to", "ret"),
    ("jumps", "b roomy"),
    ("branches_first", "tbz x0, 3, 1f; mov x0, 1; 1: ret"),
    ("loops_to_entry", "1: add x1, x1, x0; subs x0, x0, 1; b.ne 1b; ret"),
    ("loops_from_afar", "1: sub x0, x0, 1; .rept 80; add x1, x1, 1; .endr; cbnz x0, 1b; ret"),
    ("loops_past_bti", "bti c; 1: ldr x0, [x0]; cbz x0, 2f; b 1b; 2: ret"),
    ("signs", "paciasp; stp x29, x30, [sp, -16]!; bl roomy; ldp x29, x30, [sp], 16; retaa"),
    ("loads_vector", "ldr q0, 1f; ret; 1: .quad 0, 0"),
    ("takes_page", "adrp x0, pointer; ldr x0, [x0, :lo12:pointer]; ret"),
    ("uses_sve", "ptrue p0.s; ld1w z0.s, p0/z, [x0]; ret"),
    ("holds_data", "adr x0, 1f; ret; 1: bl roomy"),
];
pub const UNCOUNTED: [(&str, &str); 6] = [
    ("is_an_epilogue", "ldp x29, x30, [sp], 16; ret"),
    ("calls_first", "bl roomy; brk 0"),
    ("reads_itself", "ldr w0, reads_itself; ret"),
    ("does_not_decode", "mov x0, 1; ret; .long 0x02000000"),
    (
        "switches_to_entry",
        "1: ldrb w2, [x0], 1; adrp x1, 3f; add x1, x1, :lo12:3f; ldrb w1, [x1, w2, uxtw]; adr x2, 2f;
         add x1, x2, w1, sxtb 2; br x1; 2: ret;
         .pushsection .rodata; 3: .byte 0, (1b - 2b) / 4; .popsection",
    ),
    ("_Unwind_Resume", "mov x0, 1; ret"),
];

pub const UNDESCRIBED: &[(&str, &str)] = &[
    ("plain", "stp x29, x30, [sp, -16]!; mov x29, sp; 9: mov sp, x29; ldp x29, x30, [sp], 16; ret"),
    ("switches_stack", "mov x2, sp; str x2, [x0]; mov sp, x1; ret"),
    ("enters_another", "stp x29, x30, [sp, -16]!; mov x29, sp; b 9b"),
    ("Builtins_Add", "stp x29, x30, [sp, -16]!; blr x0; ldp x29, x30, [sp], 16; ret"),
];

pub const RETURNING: &[(&str, &str)] = &[
    ("reads", "mov x0, x30; ret"),
    ("hands_on", "mov x0, 1; b reads"),
    ("stores", "stp x29, x30, [x0]; ret"),
    ("plain", "mov x0, 1; ret"),
    (
        "has_few_registers",
        "str x30, [sp, -16]!; mov x30, x0; add x0, x30, x1; ldr x30, [sp], 16; ret",
    ),
];
pub const COUNT_ONLY: &[&str] = &["hands_on", "reads", "stores"];
