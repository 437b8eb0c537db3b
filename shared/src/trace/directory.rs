//! The trace directory and the names of its files.

use std::fmt;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use super::Error;
use super::chunk::Appender;
use crate::ids::HostId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    pub host: HostId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// Whoever creates this file owns the directory.
    Claim,
    Profile(HostId),
    Detail(SegmentId),
    /// A compacted profile file, until it is whole.
    NextProfile(HostId),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Claim => write!(f, "vtop-trace"),
            Self::Profile(host) => write!(f, "{:08x}.profile", host.0),
            Self::Detail(id) => write!(f, "{:08x}-{:06}.detail", id.host.0, id.number),
            Self::NextProfile(host) => write!(f, "{:08x}.next", host.0),
        }
    }
}

impl Name {
    /// `None` for a file that is not for readers.
    pub fn parse(text: &str) -> Option<Self> {
        let host = |text| u32::from_str_radix(text, 16).ok().map(HostId);
        let name = match text.split_once('.') {
            None => Self::Claim,
            Some((stem, "profile")) => Self::Profile(host(stem)?),
            Some((stem, _)) => {
                let (prefix, number) = stem.split_once('-')?;
                Self::Detail(SegmentId { host: host(prefix)?, number: number.parse().ok()? })
            }
        };
        (name.to_string() == text).then_some(name)
    }
}

/// Makes `path` an empty trace that only its owner can read. It must be new or empty.
pub fn create_directory(path: &Path) -> Result<(), Error> {
    let unwritable = |cause| Error::Unwritable { path: path.into(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unwritable)?;
    let directory = Directory::open(path).map_err(unwritable)?;
    if fs::read_dir(path).map_err(unwritable)?.next().is_some() {
        return Err(match directory.size(Name::Claim) {
            Ok(_) => Error::InUse { path: path.into() },
            Err(_) => Error::NotEmpty { path: path.into() },
        });
    }
    directory.create(Name::Claim).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::InUse { path: path.into() },
        _ => unwritable(cause),
    })?;
    // A sticky directory is meant to be shared, and someone else's cannot be changed. The files are
    // private either way.
    if fs::metadata(path).map_err(unwritable)?.permissions().mode() & Mode::SVTX.bits() == 0 {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    }
    Ok(())
}

/// Held open, so that it may be renamed while in use.
#[derive(Debug)]
pub struct Directory(OwnedFd);

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// The files of the trace, in order.
    pub fn list(&self) -> io::Result<Vec<Name>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            names.extend(entry?.file_name().to_str().ok().and_then(Name::parse));
        }
        names.sort_unstable();
        Ok(names)
    }

    pub fn create(&self, name: Name) -> io::Result<Appender> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.0, name.to_string(), flags, Mode::RUSR | Mode::WUSR)?;
        Appender::new(file.into()).inspect_err(|_| self.remove(name))
    }

    pub fn read(&self, name: Name) -> io::Result<File> {
        // Without `NONBLOCK`, a FIFO under one of these names would hang the reader.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name.to_string(), flags, Mode::empty())?.into())
    }

    pub fn size(&self, name: Name) -> io::Result<u64> {
        Ok(rustix::fs::statat(&self.0, name.to_string(), AtFlags::empty())?.st_size as u64)
    }

    /// A file that cannot be removed is no harm to readers, so a failure is not reported.
    pub fn remove(&self, name: Name) {
        let _ = rustix::fs::unlinkat(&self.0, name.to_string(), AtFlags::empty());
    }

    pub fn rename(&self, from: Name, to: Name) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from.to_string(), &self.0, to.to_string())?)
    }
}
