//! The functions of libc and the loader whose entry leads to the runtime instead of a counter.

/// A hooked function. The planner sends its entry to [`crate::plan::Imports::hooks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Hook {
    LoaderChanged,
    Exit,
    Fork,
    Clone,
    Execve,
    Execveat,
    Fexecve,
    Syscall,
    Prctl,
    Longjmp,
    LongjmpChecked,
    Backtrace,
    Dlopen,
    Dlmopen,
    Dlsym,
    Dlvsym,
    FindObject,
    Getenv,
    StartMain,
}

impl Hook {
    pub const ALL: [Self; 19] = [
        Self::LoaderChanged,
        Self::Exit,
        Self::Fork,
        Self::Clone,
        Self::Execve,
        Self::Execveat,
        Self::Fexecve,
        Self::Syscall,
        Self::Prctl,
        Self::Longjmp,
        Self::LongjmpChecked,
        Self::Backtrace,
        Self::Dlopen,
        Self::Dlmopen,
        Self::Dlsym,
        Self::Dlvsym,
        Self::FindObject,
        Self::Getenv,
        Self::StartMain,
    ];

    /// Exported names of the function. The first that glibc defines is hooked, in its default version.
    pub const fn symbols(self) -> &'static [&'static str] {
        match self {
            Self::LoaderChanged => &["_dl_debug_state"],
            Self::Exit => &["_exit"],
            // Since glibc 2.34 `fork` runs its handlers around a call to `_Fork`.
            Self::Fork => &["_Fork", "__libc_fork"],
            Self::Clone => &["clone"],
            Self::Execve => &["execve"],
            Self::Execveat => &["execveat"],
            Self::Fexecve => &["fexecve"],
            Self::Syscall => &["syscall"],
            Self::Prctl => &["prctl"],
            Self::Longjmp => &["siglongjmp"],
            Self::LongjmpChecked => &["__longjmp_chk"],
            Self::Backtrace => &["backtrace"],
            Self::Dlopen => &["dlopen"],
            Self::Dlmopen => &["dlmopen"],
            Self::Dlsym => &["dlsym"],
            Self::Dlvsym => &["dlvsym"],
            Self::Getenv => &["getenv"],
            Self::FindObject => &["_dl_find_object"],
            Self::StartMain => &["__libc_start_main"],
        }
    }
}
