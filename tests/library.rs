//! What the built `libvtop.so` must be like to load into any program, checked on its machine code.

#[cfg_attr(target_arch = "aarch64", path = "library/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "library/x86_64.rs")]
mod processor;

use std::collections::{BTreeMap, BTreeSet};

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

struct Instruction {
    address: u64,
    /// Where it calls or jumps to, if that can be told.
    target: Option<u64>,
    /// Or any other register than the general ones.
    uses_vectors: bool,
    is_trap: bool,
    /// It does not decode, or calls something unknown. An indirect jump is no such thing: it goes back
    /// to the program, or through a table within its function.
    is_opaque: bool,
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
            .filter(|(_, it)| it.flags() == RelocationFlags::Elf { r_type: processor::RELATIVE })
            .map(|(address, it)| (address, it.addend().cast_unsigned()));
        Self { functions: functions.collect(), pointers: pointers.collect() }
    }

    /// The functions whose names hold one of `entries`, and all that they call or jump to.
    fn reachable_from(&self, entries: &[&str]) -> Vec<&Function<'a>> {
        let named = |name| self.functions.values().find(|it| it.name.contains(name)).expect(name);
        let mut found: Vec<_> = entries.iter().copied().map(named).collect();
        let mut searched = 0;
        while let Some(&function) = found.get(searched) {
            for target in self.instructions(function).filter_map(|it| it.target) {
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

    fn instructions(&self, function: &Function) -> impl Iterator<Item = Instruction> + use<> {
        processor::decode(function.code, function.address, &self.pointers).into_iter()
    }

    /// Each function and address, among those reachable, at which `is_wrong` holds.
    fn find(&self, entries: &[&str], is_wrong: impl Fn(&Instruction) -> bool) -> Vec<String> {
        let mut places = Vec::new();
        for function in self.reachable_from(entries) {
            let wrong = self.instructions(function).filter(&is_wrong);
            places.extend(wrong.map(|it| format!("{} at {:#x}", function.name, it.address)));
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
    assert_not_on_timed_path(|instruction| instruction.uses_vectors);
}

/// Every panic ends in the panic handler's trap, however much of the way there is inlined.
#[test]
fn the_timed_path_reaches_no_panic() {
    assert_not_on_timed_path(|instruction| instruction.is_trap);
}

/// The two tests above hold only for the code that they can see.
#[test]
fn all_of_the_timed_path_can_be_followed() {
    let library = Library::new(&file());
    assert_eq!(library.find(&TIMED_ENTRIES, |it| it.is_opaque), [""; 0]);
    let reached = library.reachable_from(&TIMED_ENTRIES);
    for name in ["on_enter", "on_exit", "find_or_add", processor::WAITING] {
        assert!(reached.iter().any(|function| function.name.contains(name)), "{name}");
    }
}

#[test]
fn the_library_imports_only_from_the_loader_and_exports_only_entry_points() {
    let file = file();
    let names = |are_undefined: bool| -> BTreeSet<_> {
        let symbols = file.dynamic_symbols().filter(|it| it.is_undefined() == are_undefined);
        symbols.filter(|it| it.is_global()).map(|symbol| symbol.name().unwrap()).collect()
    };
    assert_eq!(Vec::from_iter(names(true)), processor::IMPORTS);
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
