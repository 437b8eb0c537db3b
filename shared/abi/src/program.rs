//! Whether the runtime can be preloaded into a program.
//!
//! The launcher and the runtime's `exec` both ask first, since a loader that cannot take the library
//! complains on the program's stderr, and no one would remove the variables again.

pub mod launchers;

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, Access, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, pread};
use rustix::process::{self, Resource};

use crate::arch::ELF_MACHINE;

/// The runtime takes about a quarter of this much address space.
pub const MIN_ADDRESS_SPACE: u64 = 128 << 20;
/// The kernel's own limit on scripts that name scripts as their interpreter.
const MAX_INTERPRETERS: usize = 5;
/// The kernel reads this much of a file to find its format.
pub const HEAD_BYTES: usize = 256;
const ELF_64_LITTLE_ENDIAN: &[u8] = b"\x7fELF\x02\x01";
const PROGRAM_HEADER_BYTES: usize = 56;
const PT_INTERP: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Obstacle {
    Static,
    OtherProcessor,
    OtherLibc,
    Privileged,
    Unreadable,
    LibraryUnreachable,
    AddressSpace,
}

impl Obstacle {
    pub const ALL: [Self; 7] = [
        Self::Static,
        Self::OtherProcessor,
        Self::OtherLibc,
        Self::Privileged,
        Self::Unreadable,
        Self::LibraryUnreachable,
        Self::AddressSpace,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Traceable,
    Untraceable(Obstacle),
    /// `exec` will fail, or it will hand the file to something else.
    NoProgram,
}

/// Judges the program at `path`, relative to `directory`. An empty path means `directory` itself.
pub fn inspect(directory: BorrowedFd<'_>, path: &CStr, library: &CStr) -> Verdict {
    let verdict = if path.is_empty() {
        inspect_file(directory, MAX_INTERPRETERS)
    } else {
        inspect_path(directory, path, MAX_INTERPRETERS)
    };
    let address_space = || process::getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    match verdict {
        Verdict::Traceable if changes_identity() => Verdict::Untraceable(Obstacle::Privileged),
        Verdict::Traceable if fs::access(library, Access::READ_OK).is_err() => {
            Verdict::Untraceable(Obstacle::LibraryUnreachable)
        }
        Verdict::Traceable if address_space() < MIN_ADDRESS_SPACE => {
            Verdict::Untraceable(Obstacle::AddressSpace)
        }
        other => other,
    }
}

/// The loader ignores `LD_PRELOAD` when the real and effective ids differ.
fn changes_identity() -> bool {
    process::getuid() != process::geteuid() || process::getgid() != process::getegid()
}

fn inspect_path(directory: BorrowedFd<'_>, path: &CStr, interpreters: usize) -> Verdict {
    match open_regular_file(directory, path) {
        Ok(Some(file)) => inspect_file(file.as_fd(), interpreters),
        Ok(None) => Verdict::NoProgram,
        Err(_) => Verdict::Untraceable(Obstacle::Unreadable),
    }
}

/// Opening a device or a pipe has effects, so this looks first.
pub fn open_regular_file(directory: BorrowedFd<'_>, path: &CStr) -> Result<Option<OwnedFd>, Errno> {
    match fs::statat(directory, path, fs::AtFlags::empty()) {
        Ok(status) if FileType::from_raw_mode(status.st_mode) == FileType::RegularFile => {
            fs::openat(directory, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).map(Some)
        }
        _ => Ok(None),
    }
}

fn inspect_file(file: BorrowedFd<'_>, interpreters: usize) -> Verdict {
    // One byte more, which stays zero.
    let mut head = [0; HEAD_BYTES + 1];
    if pread(file, &mut head[..HEAD_BYTES], 0).is_err() {
        return Verdict::Untraceable(Obstacle::Unreadable);
    }
    match &mut head {
        [b'#', b'!', line @ ..] => match (interpreter_of_script(line), interpreters) {
            (Some(interpreter), 1..) => inspect_path(CWD, interpreter, interpreters - 1),
            _ => Verdict::NoProgram,
        },
        [0x7f, b'E', b'L', b'F', ..] => {
            elf_obstacle(file, &head).map_or(Verdict::Traceable, Verdict::Untraceable)
        }
        _ => Verdict::NoProgram,
    }
}

/// `line` follows the `#!`.
pub fn interpreter_of_script(line: &mut [u8]) -> Option<&CStr> {
    let start = line.iter().position(|byte| !b" \t".contains(byte))?;
    let name = line.get_mut(start..)?;
    *name.iter_mut().find(|byte| b" \t\n\0".contains(byte))? = 0;
    CStr::from_bytes_until_nul(name).ok()
}

fn elf_obstacle(file: BorrowedFd<'_>, head: &[u8]) -> Option<Obstacle> {
    if !head.starts_with(ELF_64_LITTLE_ENDIAN) || field(head, 18) != Some(ELF_MACHINE.to_le_bytes())
    {
        return Some(Obstacle::OtherProcessor);
    }
    let mut loader = [0; HEAD_BYTES];
    match loader_name(file, head, &mut loader) {
        None => Some(Obstacle::Static),
        Some(name) if name.starts_with(b"ld-musl") => Some(Obstacle::OtherLibc),
        Some(_) => gains_privileges(file).then_some(Obstacle::Privileged),
    }
}

/// The file name in `PT_INTERP`.
fn loader_name<'a>(file: BorrowedFd<'_>, head: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let table = u64::from_le_bytes(field(head, 32)?);
    let offset = (0..u16::from_le_bytes(field(head, 56)?)).find_map(|index| {
        let mut entry = [0; PROGRAM_HEADER_BYTES];
        let at = table.wrapping_add(u64::from(index) * PROGRAM_HEADER_BYTES as u64);
        pread(file, &mut entry, at).ok()?;
        (field(&entry, 0)? == PT_INTERP.to_le_bytes()).then_some(field(&entry, 8)?)
    })?;
    pread(file, &mut *buffer, u64::from_le_bytes(offset)).ok()?;
    buffer.split(|&byte| byte == 0).next()?.rsplit(|&byte| byte == b'/').next()
}

fn gains_privileges(file: BorrowedFd<'_>) -> bool {
    let Ok(status) = fs::fstat(file) else { return false };
    let (mode, user) = (Mode::from_raw_mode(status.st_mode), process::getuid());
    let has_capabilities = || fs::fgetxattr(file, c"security.capability", &mut [0u8; 32]).is_ok();
    (mode.contains(Mode::SUID) && status.st_uid != user.as_raw())
        || (mode.contains(Mode::SGID) && status.st_gid != process::getgid().as_raw())
        || (!user.is_root() && has_capabilities())
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
