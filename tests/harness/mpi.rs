//! The MPIs that `scripts/mpis` installs: how to build a program for each, and how to start it.

use super::compile_words;

const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mpi");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich4,
    Mpich5,
    /// MPICH 5's other library.
    StandardAbi,
}

fn words(line: &str, prefix: &str) -> Vec<String> {
    line.split_whitespace().map(|word| word.replace('@', prefix)).collect()
}

impl Mpi {
    fn prefix(self) -> String {
        format!("{INSTALLED}/{}", if self == Self::OpenMpi5 { "openmpi" } else { "mpich" })
    }

    /// `line` has the flags and a source in C or Fortran.
    pub fn compile(self, line: &str) -> String {
        let conda_gfortran = format!("@/bin/{}-conda-linux-gnu-gfortran", std::env::consts::ARCH);
        let (compiler, libraries) = match (self, line.contains(".F90")) {
            (Self::OpenMpi4, false) => ("mpicc.openmpi", ""),
            (Self::OpenMpi4, true) => ("mpifort.openmpi", ""),
            // GCC takes MPI_STATUSES_IGNORE for an array that is too short.
            (Self::Mpich4, false) => ("mpicc.mpich -Wno-stringop-overflow", ""),
            (Self::Mpich4, true) => ("mpifort.mpich", ""),
            (Self::OpenMpi5 | Self::Mpich5, false) => ("gcc", "-lmpi"),
            (Self::OpenMpi5, true) => {
                ("gfortran", "-lmpi_usempif08 -lmpi_usempi_ignore_tkr -lmpi_mpifh -lmpi")
            }
            (Self::Mpich5, true) => (&*conda_gfortran, "-lmpifort -lmpi"),
            (Self::StandardAbi, _) => ("gcc -DMPI_ABI", "-lmpi_abi"),
        };
        let paths = if libraries.is_empty() { "" } else { "-I@/include -L@/lib -Wl,-rpath,@/lib" };
        let words = words(&format!("{compiler} -O2 {line} {paths} {libraries}"), &self.prefix());
        compile_words(&Vec::from_iter(words.iter().map(String::as_str)))
    }

    /// The command that runs `program` on this machine alone, however few CPUs it has. Ranks
    /// that hang would spin, so it is not patient.
    pub fn launch(self, ranks: u32, program: &[&str]) -> Vec<String> {
        let launcher = match self {
            Self::OpenMpi4 => {
                "mpirun.openmpi --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader"
            }
            Self::OpenMpi5 => {
                "@/bin/mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm"
            }
            Self::Mpich4 => "mpirun.mpich -genv UCX_TLS self,sm",
            Self::Mpich5 | Self::StandardAbi => "@/bin/mpirun -genv UCX_TLS self,sm",
        };
        let launcher = words(&format!("timeout 40 {launcher} -n {ranks}"), &self.prefix());
        launcher.into_iter().chain(program.iter().map(|&word| word.into())).collect()
    }

    /// What runs a Python script whose mpi4py loads this MPI.
    pub fn python(self) -> [String; 4] {
        let libraries = match self {
            Self::OpenMpi4 | Self::Mpich4 => format!("{INSTALLED}/python/lib"),
            _ => self.prefix() + "/lib",
        };
        let library = if matches!(self, Self::OpenMpi4 | Self::OpenMpi5) { 40 } else { 12 };
        [
            "env".into(),
            format!("LD_LIBRARY_PATH={libraries}"),
            format!("MPI4PY_LIBMPI=libmpi.so.{library}"),
            format!("{INSTALLED}/python/bin/python"),
        ]
    }
}
