//! What a symbol's name says: the function that a piece belongs to, and how to show it.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A short symbol can demangle to gigabytes, because it refers back to its own parts.
const NAME_LIMIT_BYTES: usize = 4096;

/// Marks a piece or a clone that the compiler made of a function.
const PIECE_MARKS: [&str; 8] =
    ["cold", "part", "isra", "constprop", "localalias", "specialized", "argprom", "argelim"];
/// Tells apart the static functions of different files that share a name.
const UNIQUE_MARKS: [&str; 3] = ["lto_priv", "llvm", "__uniq"];

/// `name` without the first of `marks` and all that follows.
fn before<'a>(name: &'a [u8], marks: &[&str]) -> &'a [u8] {
    let starts_mark = |&dot: &usize| {
        let rest = &name[dot + 1..];
        // Rust's legacy mangling writes `::` as two dots.
        let is_alone = !matches!(name[..dot], [] | [.., b'.']) && !rest.starts_with(b".");
        let is_next =
            |mark: &&str| matches!(rest.strip_prefix(mark.as_bytes()), Some([] | [b'.', ..]));
        is_alone && marks.iter().any(is_next)
    };
    memchr::memchr_iter(b'.', name).find(starts_mark).map_or(name, |dot| &name[..dot])
}

/// The symbol of the function that `name` is a piece or clone of, or `name` itself.
pub fn whole(name: &[u8]) -> &[u8] {
    before(name, &PIECE_MARKS)
}

/// The symbol as the source has it.
pub fn plain(name: &[u8]) -> &[u8] {
    before(whole(name), &UNIQUE_MARKS)
}

/// Rarely run blocks of a function, entered by a jump.
pub fn is_cold(name: &[u8]) -> bool {
    before(name, &["cold"]).len() < name.len()
}

/// The rest of a function whose first test was split off to be inlined.
pub fn is_part(name: &[u8]) -> bool {
    before(name, &["part"]).len() < name.len()
}

/// A name that takes no more once it is full.
#[derive(Default)]
struct Name {
    text: String,
    is_full: bool,
}

impl Write for Name {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        for character in piece.chars() {
            self.is_full |= self.text.len() >= NAME_LIMIT_BYTES;
            if self.is_full {
                return Err(fmt::Error);
            }
            self.text.push(character);
        }
        Ok(())
    }
}

pub fn demangle(symbol: &str) -> String {
    let mut name = Name::default();
    let fortran = symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_"));
    // Without the prefix, a C function called `f` would be read as the C++ type `float`.
    let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
    let written = if let Some((module, procedure)) = fortran {
        write!(name, "{module}::{procedure}")
    } else if !is_mangled {
        name.write_str(symbol)
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(name, "{rust:#}")
    } else {
        let options = DemangleOptions::new().no_return_type();
        let parsed = cpp_demangle::Symbol::new(symbol).map_err(|_| fmt::Error);
        parsed.and_then(|cpp| cpp.structured_demangle(&mut name, &options))
    };
    match written {
        Ok(()) => name.text,
        Err(_) if name.is_full => name.text + "…",
        Err(_) => symbol.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_their_source_does() {
        for (symbol, expected) in [
            ("f", "f"),
            ("ZN1aE", "ZN1aE"),
            ("_Znot_mangled", "_Znot_mangled"),
            ("parse.part.0.isra.0.cold", "parse"),
            ("parse.lto_priv.3", "parse"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_ZN3geo4areaEd.constprop.0", "geo::area(double)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN4text4part17h0123456789abcdefE.llvm.42", "text::part"),
            ("_ZN13a..part..cold1f17h0123456789abcdefE", "a::part::cold::f"),
            ("_RNvCs1234_4text5parse", "text::parse"),
            ("__solver_MOD_step", "solver::step"),
        ] {
            assert_eq!(demangle(str::from_utf8(plain(symbol.as_bytes())).unwrap()), expected);
        }
    }

    #[test]
    fn a_name_that_doubles_at_every_step_is_cut_short() {
        let steps = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars();
        let arguments: String = steps.map(|step| format!("S_IS{step}_S{step}_E")).collect();
        let name = demangle(&format!("_Z1f1pIiiE{arguments}"));
        assert!(name.starts_with("f(p<int, int>, p<p<int, int>, p<int, int> >"), "{name}");
        assert_eq!(name.len(), NAME_LIMIT_BYTES + "…".len());
    }
}
