//! What the built `libvtop.so` must be like to load into any program, checked on its machine code.

#![cfg(target_arch = "x86_64")]

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Register,
};
use object::elf::R_X86_64_RELATIVE;
use object::{File, Object, ObjectSection, ObjectSymbol, RelocationFlags, SymbolKind};

/// Where the program's code enters the runtime with live values in its vector registers.
const TIMED_ENTRIES: [&str; 3] = ["vtop_timed_entry", "vtop_timed_exit", "vtop_observe"];
/// The timed path ends here: what lies behind it may use any register.
const SAVES_REGISTERS: &str = "vtop_with_vector_registers_saved";

struct Function<'a> {
    name: &'a str,
    address: u64,
    code: &'a [u8],
}

impl Function<'_> {
    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, self.code, self.address, DecoderOptions::NONE).into_iter()
    }
}

struct Library<'a> {
    functions: BTreeMap<u64, Function<'a>>,
    /// The words that the loader fills with an address in the library, and those addresses.
    pointers: BTreeMap<u64, u64>,
}

impl<'a> Library<'a> {
    fn new(file: &File<'a>) -> Self {
        let symbols = || file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let functions = symbols().map(|symbol| {
            let address = symbol.address();
            // A function written in assembly may have no size.
            let next = symbols().map(|other| other.address()).filter(|&at| at > address).min();
            let bytes = if symbol.size() > 0 { symbol.size() } else { next.unwrap() - address };
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            let code = section.data_range(address, bytes).unwrap().unwrap();
            (address, Function { name: symbol.name().unwrap(), address, code })
        });
        let pointers = (file.dynamic_relocations().unwrap())
            .filter(|(_, it)| it.flags() == RelocationFlags::Elf { r_type: R_X86_64_RELATIVE })
            .map(|(address, it)| (address, it.addend().cast_unsigned()));
        Self { functions: functions.collect(), pointers: pointers.collect() }
    }

    /// The functions whose names hold one of `entries`, and all that they call or jump to.
    fn reachable_from(&self, entries: &[&str]) -> Vec<&Function<'a>> {
        let named = |name| self.functions.values().find(|it| it.name.contains(name)).expect(name);
        let mut found: Vec<_> = entries.iter().copied().map(named).collect();
        let mut searched = 0;
        while let Some(&function) = found.get(searched) {
            for target in function.instructions().filter_map(|it| self.target(&it)) {
                let (_, callee) = self.functions.range(..=target).next_back().unwrap();
                let is_new = found.iter().all(|it| it.address != callee.address);
                if is_new && callee.name != SAVES_REGISTERS {
                    found.push(callee);
                }
            }
            searched += 1;
        }
        found
    }

    fn target(&self, instruction: &Instruction) -> Option<u64> {
        match instruction.flow_control() {
            FlowControl::IndirectCall | FlowControl::IndirectBranch => {
                let pointer = self.pointers.get(&instruction.ip_rel_memory_address());
                pointer.copied().filter(|_| instruction.is_ip_rel_memory_operand())
            }
            _ => Some(instruction.near_branch_target()).filter(|&target| target != 0),
        }
    }

    /// Each function and address, among those reachable, at which `is_wrong` holds.
    fn find(&self, entries: &[&str], is_wrong: impl Fn(&Instruction) -> bool) -> Vec<String> {
        let mut places = Vec::new();
        for function in self.reachable_from(entries) {
            let wrong = function.instructions().filter(&is_wrong);
            places.extend(wrong.map(|it| format!("{} at {:#x}", function.name, it.ip())));
        }
        places
    }
}

fn file() -> File<'static> {
    // Not `include_bytes!`: the parser needs its input aligned.
    File::parse(&*std::fs::read(env!("VTOP_LIBRARY")).unwrap().leak()).unwrap()
}

/// Also checks that the search can succeed: the library's start-up code has no such limits.
fn assert_not_on_timed_path(is_wrong: impl Fn(&Instruction) -> bool) {
    let library = Library::new(&file());
    assert_eq!(library.find(&TIMED_ENTRIES, &is_wrong), [""; 0]);
    assert_ne!(library.find(&["constructor"], &is_wrong), [""; 0]);
}

#[test]
fn the_timed_path_uses_no_vector_or_x87_register() {
    assert_not_on_timed_path(|instruction| {
        use CpuidFeature::{FPU, FPU287, FPU387, FXSR, XSAVE};
        let is_other = |it: Register| !(it.is_gpr() || it.is_segment_register() || it.is_ip());
        let mut factory = InstructionInfoFactory::new();
        factory.info(instruction).used_registers().iter().any(|it| is_other(it.register()))
            || (instruction.cpuid_features().iter())
                .any(|feature| matches!(feature, FPU | FPU287 | FPU387 | FXSR | XSAVE))
    });
}

/// Every panic ends in the panic handler's trap, however much of the way there is inlined.
#[test]
fn the_timed_path_reaches_no_panic() {
    assert_not_on_timed_path(|instruction| instruction.code() == Code::Ud2);
}

/// The two tests above hold only for the code that they can see.
#[test]
fn all_of_the_timed_path_can_be_followed() {
    let library = Library::new(&file());
    // An indirect jump goes back to the program, or through a table within its function.
    let is_opaque = |it: &Instruction| {
        it.is_invalid()
            || (it.flow_control() == FlowControl::IndirectCall && library.target(it).is_none())
    };
    assert_eq!(library.find(&TIMED_ENTRIES, is_opaque), [""; 0]);
    let reached = library.reachable_from(&TIMED_ENTRIES);
    for name in ["on_enter", "on_exit", "find_or_add", "await_collector"] {
        assert!(reached.iter().any(|function| function.name.contains(name)), "{name}");
    }
}

#[test]
fn the_library_has_one_import_and_exports_only_entry_points() {
    let file = file();
    let names = |are_undefined: bool| -> BTreeSet<_> {
        let symbols = file.dynamic_symbols().filter(|it| it.is_undefined() == are_undefined);
        symbols.map(|symbol| symbol.name().unwrap()).collect()
    };
    assert_eq!(names(true), ["_r_debug"].into());
    let mut exports = names(false);
    for (prefix, count) in [("VT_User_", 26), ("vt_user_", 3 * 26), ("VT_USER_", 28), ("apex_", 25)]
    {
        let before = exports.len();
        exports.retain(|name| !name.starts_with(prefix));
        assert_eq!(before - exports.len(), count, "{prefix}");
    }
    let nvidia = ["InitializeInjection", "InitializeInjectionNvtx2"];
    let others = ["vtop_api_1", "__cyg_profile_func_enter", "__cyg_profile_func_exit"];
    for name in nvidia.into_iter().chain(others) {
        assert!(exports.remove(name), "{name}");
    }
    assert_eq!(exports, ["__asan_default_options"].into());
}
