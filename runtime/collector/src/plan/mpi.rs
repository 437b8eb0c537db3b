//! Finds MPI in a module: its functions in C and in Fortran, its ABI, and what the wrapper needs.
//! See [`vtop_abi::mpi`].

use vtop_abi::mpi::{Abi, FUNCTIONS, FunctionRecord, Layer, LibraryRecord, QUERIES};

use super::apis::Role;
use super::survey::Survey;
use super::{Action, Request};
use crate::module::functions::Function;
use crate::module::symbols::{Kind, Symbols};

/// Every MPI has a profiling interface, and a tool or a stub that stands in for one has none.
pub const C_MARK: &str = "PMPI_Init";
pub const FORTRAN_MARK: &str = "mpi_init_";
pub const FORTRAN_2008_MARK: &str = "mpi_init_f08_";
/// A linker takes from an archive only what is called. The wrapper cannot do without these.
const NEEDED_QUERIES: [&str; 5] = [
    "PMPI_Initialized",
    "PMPI_Comm_rank",
    "PMPI_Comm_size",
    "PMPI_Comm_test_inter",
    "PMPI_Type_size_x",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Mpi {
    pub layer: Layer,
    has_c: bool,
    abi: Option<Abi>,
}

impl Mpi {
    /// `name` is the library's own. One that is no runtime holds the program's code too.
    pub fn of(symbols: &Symbols, name: &str, is_runtime: bool) -> Self {
        let defines = |name: &str| {
            symbols.list.iter().any(|it| it.kind != Kind::Undefined && it.name == name.as_bytes())
        };
        let has_c = defines(C_MARK);
        let layer = match () {
            () if !is_runtime => Layer::Program,
            () if defines(FORTRAN_MARK) || defines(FORTRAN_2008_MARK) => Layer::Binding,
            // Open MPI's components, among them MPI-IO.
            () if has_c || name.starts_with("mca_") || name.starts_with("libmca_") => {
                Layer::Library
            }
            () => Layer::Program,
        };
        let has_queries = || NEEDED_QUERIES.into_iter().all(defines);
        let abi = match () {
            () if !has_c || !(is_runtime || has_queries()) => None,
            // The second is in MPICH's archive for that ABI.
            () if name.starts_with("libmpi_abi") || defines("ABI_init_builtins") => {
                Some(Abi::Standard)
            }
            () if defines("ompi_mpi_comm_world") => Some(Abi::OpenMpi),
            // `mpi.h` names the first, so all that share MPICH's ABI have it. A linker may drop it.
            () if defines("MPIR_Dup_fn") || defines("MPIR_Comm_builtin") => Some(Abi::Mpich),
            () => None,
        };
        Self { layer, has_c, abi }
    }

    pub fn is_unknown(self) -> bool {
        self.has_c && self.abi.is_none()
    }

    /// Turns the requests to count MPI's functions into screened ones.
    pub fn screen(self, requests: &mut Vec<Request>, functions: &[Function], survey: &Survey) {
        if !self.has_c && self.layer != Layer::Binding {
            return;
        }
        requests.retain_mut(|Request { function, action }| {
            let (names, traits) =
                (functions[*function as usize].symbols, survey.traits[*function as usize]);
            let names = || names.iter().map(|symbol| symbol.name);
            let Action::Count { count_only } = *action else { return true };
            let c_name = names().find_map(c_function);
            if c_name.is_none() && !names().any(|name| fortran_function(name).is_some()) {
                return true;
            }
            let part = c_name.zip(self.abi).map(|(name, abi)| Part::of(name, abi));
            *action = Action::Screen { count_only, part };
            // Otherwise the C function sees the call as the program's, and counts it.
            c_name.is_some() || (self.layer == Layer::Binding && traits.returns)
        });
    }
}

/// What a C function is to the wrapper.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    abi: Abi,
    /// Its index in [`FUNCTIONS`], and whether it is the form for large counts.
    pub wrapped: Option<(u16, bool)>,
    /// Its index in [`QUERIES`].
    pub query: Option<u8>,
}

impl Part {
    fn of(name: &str, abi: Abi) -> Self {
        let name = name.strip_prefix("MPI_").unwrap_or_default();
        let (stem, is_large) = name.strip_suffix("_c").map_or((name, false), |stem| (stem, true));
        let wrapped = FUNCTIONS.iter().position(|it| it.0 == stem).map(|at| (at as u16, is_large));
        Self { abi, wrapped, query: QUERIES.iter().position(|&it| it == name).map(|at| at as u8) }
    }
}

/// The records that belong at offset `start` of a plan's code, given where each part's displaced
/// instructions are. Also returns those of each wrapped one, with the offset of its record.
pub fn records(start: u32, parts: &[(Part, u32)]) -> (Vec<u8>, Vec<(u32, u32)>) {
    let Some(&(Part { abi, .. }, _)) = parts.first() else { return Default::default() };
    let mut library = LibraryRecord { abi: abi as u32, queries: [0; _] };
    for (query, original) in parts.iter().filter_map(|(part, at)| Some((part.query?, at))) {
        library.queries[usize::from(query)] = original.wrapping_sub(start) as i32;
    }
    let (mut bytes, mut peers) = (bytemuck::bytes_of(&library).to_vec(), Vec::new());
    for &(part, original) in parts {
        let Some((function, is_large)) = part.wrapped else { continue };
        peers.push((original, start + bytes.len() as u32));
        let library = -(bytes.len() as i32);
        let record = FunctionRecord { function, is_large: is_large.into(), library };
        bytes.extend_from_slice(bytemuck::bytes_of(&record));
    }
    (bytes, peers)
}

/// The name of a C function of the API, without the `P` of its twin.
fn c_function(symbol: &[u8]) -> Option<&str> {
    let name = str::from_utf8(symbol.strip_prefix(b"P").unwrap_or(symbol)).ok()?;
    let rest = name.strip_prefix("MPI_").or(name.strip_prefix("MPIX_"))?;
    let is_fortrans = ["_f", "_f08"].iter().any(|it| rest.ends_with(it)) && !rest.contains('2');
    let is_plain = rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_plain && !is_fortrans && rest.contains(|it: char| it.is_ascii_lowercase())).then_some(name)
}

/// The C name of a function of a Fortran binding.
fn fortran_function(symbol: &[u8]) -> Option<String> {
    let name = str::from_utf8(symbol).ok().filter(|_| c_function(symbol).is_none())?;
    let name = name.strip_prefix(['p', 'P']).unwrap_or(name).to_ascii_lowercase();
    let (prefix, mut rest) = name.trim_end_matches('_').split_once('_')?;
    let prefix = match prefix {
        "mpi" => "MPI",
        "mpix" => "MPIX",
        // MPICH's twins of the functions in `mpi_f08`.
        "mpir" if rest.contains("_f08") => "MPI",
        _ => return None,
    };
    let large = if rest.ends_with("_large") { "_c" } else { "" };
    for suffix in ["_large", "_f08ts", "_f08", "_fts", "_f", "_cptr"] {
        rest = rest.strip_suffix(suffix).unwrap_or(rest);
    }
    let rest = if rest.starts_with("sizeof_") { "sizeof" } else { rest };
    let is_plain = rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let (first, rest) = rest.split_at_checked(1).filter(|_| is_plain && !rest.contains("_mp_"))?;
    Some(format!("{prefix}_{}{rest}{large}", first.to_ascii_uppercase()))
}

pub fn role(symbol: &[u8]) -> Option<Role> {
    c_name(symbol).map(|_| Role::Counted)
}

/// The name that a function of the API goes by in any language.
pub fn c_name(symbol: &[u8]) -> Option<String> {
    c_function(symbol).map(String::from).or_else(|| fortran_function(symbol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_its_c_name() {
        for (expected, symbols) in [
            (Some("MPI_Send"), "MPI_Send PMPI_Send MPI_SEND pmpi_send__ mpi_send_ MPI_Send_f08"),
            (Some("MPI_Send"), "mpi_send_f08_ mpi_send_f08ts_ pmpir_send_f08ts_ PMPI_Send_f"),
            (Some("MPI_Send_c"), "PMPI_Send_c mpi_send_f08ts_large_ mpi_send_c_f08ts_"),
            (Some("MPI_Alloc_mem"), "mpi_alloc_mem_cptr_ MPI_Alloc_mem_cptr_f"),
            (Some("MPI_Status_c2f08"), "MPI_Status_c2f08"),
            (Some("MPI_T_finalize"), "PMPI_T_finalize"),
            (Some("MPIX_Barrier_init"), "MPIX_Barrier_init mpix_barrier_init_f08_"),
            (
                None,
                "MPIR_Dup_fn MPII_Comm_get_attr ompi_send_f PMPI_Send.cold mpi_ mpirinitf_ main",
            ),
        ] {
            for symbol in symbols.split(' ') {
                assert_eq!(c_name(symbol.as_bytes()).as_deref(), expected, "{symbol}");
            }
        }
    }
}
