//! Entries that are hard to patch, and functions that must not be.

use std::fs;

use vtop_abi::plan::{COUNT_ONLY, FixupKind, Plan};
use vtop_abi::slot::SLOT_BYTES;

use super::processor::{self, COUNTED, DATA_AT, RETURNING, SYNTAX, UNCOUNTED, UNDESCRIBED};
use super::{Built, named};
use crate::arch::verify::Patched;
use crate::module::{Module, Reason, Treatment};

fn assemble(functions: &[(&str, &str)], has_unwind_data: bool) -> Built {
    let (open, close) = if has_unwind_data { (".cfi_startproc", ".cfi_endproc") } else { ("", "") };
    let text: String = (functions.iter())
        .map(|(name, body)| format!(".type {name}, @function\n{name}: {open}\n{body}\n{close}\n.size {name}, . - {name}\n"))
        .collect();
    let source = format!(
        "{SYNTAX}\n.weak pointed_to\n{text}\
         .data\n.balign 8\npointer: .quad pointed_to\n"
    );
    Built::new(&[("a.s", &source)], "gcc -shared -nostdlib a.s -o out")
}

#[test]
fn hard_entries_get_one_counter_and_unsafe_ones_none() {
    for has_unwind_data in [true, false] {
        let built = assemble(&[&COUNTED[..], &UNCOUNTED].concat(), has_unwind_data);
        let module = built.load();
        let patched = Patched::new(&module, &fs::read(built.path()).unwrap());
        for (name, _) in COUNTED {
            let region = named(&module, name);
            assert!(region.counted, "{name}");
            let at_entry = usize::from(name != "one_byte_only_called");
            assert_eq!(patched.counters_from(region.offset), at_entry, "{name}");
        }
        for (name, _) in UNCOUNTED {
            let region = named(&module, name);
            assert_eq!(
                (region.counted, patched.counters_from(region.offset)),
                (false, 0),
                "{name}"
            );
        }
        let edits = Plan::parse(module.plan()).unwrap().edits;
        let data = built.address("holds_data") + DATA_AT..built.address(UNCOUNTED[0].0);
        assert!(edits.iter().all(|edit| !data.contains(&edit.address)));
    }
}

#[test]
fn without_unwind_data_only_what_looks_compiled_is_counted() {
    let module = assemble(UNDESCRIBED, false).load();
    let covered = Plan::parse(module.plan()).unwrap().covered;
    for &(name, _) in UNDESCRIBED {
        let region = named(&module, name);
        let is_covered = covered.iter().any(|it| (it.start..it.end).contains(&region.offset));
        assert_eq!((region.counted, is_covered), (name == "plain", name == "plain"), "{name}");
    }
}

fn count_only(module: &Module) -> Vec<String> {
    let plan = Plan::parse(module.plan()).unwrap();
    let mut names: Vec<_> = (plan.fixups.iter())
        .filter(|fixup| fixup.kind == FixupKind::SlotOffset as u32)
        .map(|fixup| u32::from_le_bytes(*plan.code[fixup.at as usize..].first_chunk().unwrap()))
        // On aarch64 some are instructions.
        .filter(|word| word >> 31 == 0 && word & COUNT_ONLY != 0)
        .map(|word| module.region(module.slot_region(word / SLOT_BYTES as u32)).name)
        .collect();
    names.sort();
    names
}

#[test]
fn a_function_that_reads_its_return_address_is_only_counted() {
    let source = r"
        #include <stdio.h>
        __attribute__((noinline)) void *leaf(void) { return __builtin_return_address(0); }
        __attribute__((noinline)) void framed(int n) {
            puts(__FILE__);
            printf(__FILE__, n, __builtin_return_address(0));
            puts(__FILE__);
        }
        int main(int n, char **arguments) { framed(n); return !leaf(); }";
    for compiler in ["gcc -O0", "gcc -O2", "clang -O2", "gcc -O2 -fno-asynchronous-unwind-tables"] {
        let built = Built::new(&[("a.c", source)], &format!("{compiler} -w a.c -o out"));
        assert_eq!(count_only(&built.load()), ["framed", "leaf"], "{compiler}");
    }
    let built = Built::new(&[("a.c", source)], "gcc -O2 -w -finstrument-functions a.c -o out");
    assert_eq!(count_only(&built.load()), [""; 0]);
}

#[test]
fn a_thunk_is_kept_from_tail_callers_and_from_results_in_flags() {
    assert_eq!(count_only(&assemble(RETURNING, true).load()), processor::COUNT_ONLY);
}

#[test]
fn julias_code_is_counted_but_gets_no_thunks() {
    let source = "void ijl_throw(int); void fail(void) { ijl_throw(1); }";
    let module = Built::new(&[("a.c", source)], "gcc -shared a.c -o out").load();
    assert!(named(&module, "fail").counted);
    assert_eq!(Plan::parse(module.plan()).unwrap().covered, []);
}

#[test]
fn a_module_that_cannot_be_patched_says_why() {
    let main = "int main(void) { return 0; }";
    let cases = [
        (main, "-static", Reason::Static),
        ("__attribute__((section(\".go.buildinfo\"))) int go; int main;", "", Reason::Go),
        ("void caml_call_gc(void) {}", "-shared", Reason::ManagedStack),
        ("char *name = \"OCAMLRUNPARAM\";", "-shared -s", Reason::ManagedStack),
        ("void coreclr_initialize(void) {}", "-shared -s", Reason::ManagedStack),
        ("int mono_aot_file_info;", "-shared -s", Reason::ManagedStack),
        ("__attribute__((section(\".svm_heap\"))) int heap;", "-shared", Reason::ManagedStack),
        ("void BORINGSSL_integrity_test(void) {}", "-shared", Reason::ChecksItself),
        (
            "__attribute__((section(\"xray_instr_map\"))) int map;",
            "-shared",
            Reason::RewritesItself,
        ),
        ("asm(\".quad puts\");", "-shared -Wl,-z,notext", Reason::TextRelocations),
        ("asm(\".fill 999, 1, 0xc3\");", "-shared", Reason::NoUnwindData),
    ];
    for (source, flags, reason) in cases {
        let module = Built::new(&[("a.c", source)], &format!("gcc -w {flags} a.c -o out")).load();
        assert_eq!((module.treatment(), module.code_bytes()), (Treatment::Sampled(reason), 0));
        assert_eq!(module.describe().patched, 0);
    }
}
