//! The instructions that the tests of shapes need, for x86-64.

pub const LOADER: &str = "ld-linux-x86-64.so.2";
pub const SYNTAX: &str = ".intel_syntax noprefix";
/// Where the data of `holds_data` begins.
pub const DATA_AT: u64 = 8;

/// Each function's name and instructions. Nothing pads them but what they say.
pub const COUNTED: [(&str, &str); 16] = [
    ("roomy", "mov eax, 1; add eax, 1000; add eax, 1000; add eax, 1000; add eax, 1000; ret"),
    ("two_bytes_and_a_ret", "mov eax, edi; ret"),
    ("one_byte_only_called", "ret"),
    ("loops_to_entry", "1: add rsi, rdi; dec rdi; jnz 1b; mov rax, rsi; ret"),
    ("loops_from_afar", "1: dec rdi; .rept 80; inc rax; .endr; test rdi, rdi; jnz 1b; ret"),
    ("loops_past_endbr", "endbr64; 1: dec rdi; jnz 1b; ret"),
    ("loops_into_entry", "push rbx; 1: mov rbx, rdi; dec rdi; jnz 1b; pop rbx; ret"),
    ("loops_with_rcx", "1: inc eax; loop 1b; ret"),
    (
        "loops_over_call",
        "push rbx; 1: mov rax, rdi; inc rax; call roomy; dec edi; jnz 1b; pop rbx; ret",
    ),
    ("enters_kernel", "mov eax, 39; syscall; ret"),
    ("calls_first", "call roomy; ret"),
    ("pushes_and_calls", "push rbx; call roomy; pop rbx; ret"),
    ("calls_pointer", "push rbx; mov rbx, rdi; call [rip + pointer]; pop rbx; ret"),
    ("compares_global", "cmp dword ptr [rip + pointer], 7; sete al; ret"),
    ("calls_one_byte", "mov eax, 1; call one_byte_only_called; ret"),
    ("holds_data", "lea rax, [rip + 1f]; ret; 1: call roomy"),
];
pub const UNCOUNTED: [(&str, &str); 6] = [
    ("pointed_to", "ret"),
    ("reads_flags", "setc al; movzx eax, al; ret"),
    ("reads_red_zone", "mov rax, [rsp - 8]; ret"),
    ("reads_itself", "mov eax, [rip + reads_itself]; ret"),
    ("does_not_decode", "mov eax, 1; ret; .byte 0x06"),
    ("_Unwind_Resume", "mov eax, 1; ret"),
];

pub const UNDESCRIBED: &[(&str, &str)] = &[
    ("plain", "push rbp; mov rbp, rsp; mov eax, 1; 9: mov rsp, rbp; pop rbp; ret"),
    ("switches_stack", "mov [rdi], rsp; mov rsp, rsi; ret"),
    ("enters_another", "push rbp; mov rbp, rsp; mov eax, 2; jmp 9b"),
    ("Builtins_Add", "push rbp; mov rbp, rsp; call rax; pop rbp; ret"),
];

pub const RETURNING: &[(&str, &str)] = &[
    ("reads", "mov rax, [rsp]; ret"),
    ("hands_on", "mov edi, 1; jmp reads"),
    ("sets_carry", "mov eax, 1; stc; ret"),
    ("plain", "mov eax, 1; ret"),
    ("fills_after_call", "mov eax, 1; call plain; rep stosb; ret"),
    ("tests_carry", "mov eax, 1; call sets_carry; adc eax, eax; ret"),
];
pub const COUNT_ONLY: &[&str] = &["hands_on", "reads", "sets_carry"];
