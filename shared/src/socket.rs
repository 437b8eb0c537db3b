//! The collector's end of the socket, and the private directory that holds it.
//!
//! The directory does not depend on the environment, so that any shell of the same user finds it.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{self, GenericFilePath, ListenerOptions, Stream};

use crate::protocol::{Request, Response};
use crate::wire::{self, Error, MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES};

pub(crate) const ROOT: u32 = 0;

/// This user's socket directory, made if need be.
pub fn directory() -> io::Result<PathBuf> {
    let [first, second] = candidates(own_uid());
    make_private(first).or_else(|first_error| {
        make_private(second)
            .map_err(|error| io::Error::new(error.kind(), format!("{first_error}; {error}")))
    })
}

fn candidates(uid: u32) -> [PathBuf; 2] {
    ["/tmp", "/dev/shm"].map(|parent| Path::new(parent).join(format!("vtop-{uid}")))
}

fn make_private(path: PathBuf) -> io::Result<PathBuf> {
    let made = match DirBuilder::new().mode(0o700).create(&path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => check_private(&path, own_uid()),
    };
    match made {
        Ok(()) => Ok(path),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot use {path:?}: {error}"))),
    }
}

fn check_private(path: &Path, uid: u32) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let fault = if metadata.is_symlink() {
        "it is a symbolic link"
    } else if !metadata.is_dir() {
        "it is not a directory"
    } else if metadata.uid() != uid {
        "it belongs to another user"
    } else if metadata.mode() & 0o077 != 0 {
        "it is open to other users"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, fault))
}

/// The socket directories of a user that exist and can be trusted.
pub(crate) fn directories_of(uid: u32) -> impl Iterator<Item = PathBuf> {
    candidates(uid).into_iter().filter(move |path| check_private(path, uid).is_ok())
}

/// The pid in the name of a run's socket. `None` for any other file.
pub(crate) fn collector_of(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_suffix(".sock")?.split_once('-')?.0.parse().ok()
}

/// The path of a run's other socket, which serves the runtime.
pub fn for_runtime(path: &Path) -> PathBuf {
    path.with_extension("runtime")
}

/// The way back from [`for_runtime`].
pub fn for_clients(path: &Path) -> PathBuf {
    path.with_extension("sock")
}

pub(crate) fn unwrap_stream(stream: Stream) -> UnixStream {
    let Stream::UdSocket(stream) = stream;
    std::os::fd::OwnedFd::from(stream).into()
}

pub(crate) fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Root may be the client of anyone's collector. Everyone else talks only to their own.
pub(crate) fn may_talk(client_uid: u32, collector_uid: u32) -> bool {
    client_uid == collector_uid || client_uid == ROOT
}

pub(crate) fn peer_uid(stream: &Stream) -> io::Result<u32> {
    stream.peer_creds()?.euid().ok_or_else(|| io::Error::other("the other end's user is unknown"))
}

#[derive(Debug)]
pub struct Listener {
    listener: local_socket::Listener,
    path: PathBuf,
}

impl Listener {
    pub fn bind() -> Result<Self, Error> {
        Self::bind_in(&directory().map_err(Error::Io)?)
    }

    pub(crate) fn bind_in(directory: &Path) -> Result<Self, Error> {
        let pid = std::process::id();
        let path = directory.join(format!("{pid}-{:016x}.sock", RandomState::new().hash_one(pid)));
        let name = path.as_path().to_fs_name::<GenericFilePath>();
        match name.and_then(|name| ListenerOptions::new().name(name).create_sync()) {
            Ok(listener) => Ok(Self { listener, path }),
            Err(cause) => Err(Error::Socket { path, cause }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for a client that may use this run. Nothing is read from it yet.
    pub fn accept(&self) -> Result<Connection, Error> {
        loop {
            let stream = self.listener.accept()?;
            if peer_uid(&stream).is_ok_and(|uid| may_talk(uid, own_uid())) {
                return Ok(Connection { stream, greeted: false });
            }
        }
    }

    /// Does now what dropping does, for a listener that another thread is blocked on.
    pub fn remove_file(&self) {
        // If this fails, the next client that looks for a run removes it.
        let _ = fs::remove_file(&self.path);
    }
}

/// One client.
#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    greeted: bool,
}

impl Connection {
    /// Waits for the next request. `None` once the client has left.
    pub fn receive(&mut self) -> Result<Option<Request>, Error> {
        match self.greet().and_then(|()| wire::read_frame(&mut self.stream, MAX_REQUEST_BYTES)) {
            Err(Error::Closed) => Ok(None),
            received => received,
        }
    }

    pub fn send(&mut self, response: &Response) -> Result<(), Error> {
        wire::write_frame(&mut self.stream, response, MAX_RESPONSE_BYTES)
    }

    /// For a connection that now carries something else.
    pub fn into_stream(self) -> UnixStream {
        unwrap_stream(self.stream)
    }

    fn greet(&mut self) -> Result<(), Error> {
        if !self.greeted {
            wire::write_greeting(&mut self.stream)?;
            wire::read_greeting(&mut self.stream)?;
            self.greeted = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn only_a_private_directory_of_ones_own_is_used() {
        let parent = tempfile::tempdir().unwrap();
        let path = make_private(parent.path().join("own")).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o700);
        assert_eq!(make_private(path.clone()).unwrap(), path);

        let fault = |path: &Path| make_private(path.into()).unwrap_err().to_string();
        symlink(&path, parent.path().join("link")).unwrap();
        assert!(fault(&parent.path().join("link")).ends_with("it is a symbolic link"));
        let others = check_private(&path, own_uid() + 1).unwrap_err();
        assert_eq!(others.to_string(), "it belongs to another user");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o710)).unwrap();
        assert!(fault(&path).ends_with("it is open to other users"));
    }

    #[test]
    fn a_client_needs_the_collectors_user_or_root() {
        assert!(may_talk(1000, 1000) && may_talk(ROOT, 1000));
        assert!(!may_talk(1001, 1000) && !may_talk(1000, ROOT));
    }

    #[test]
    fn a_listener_takes_its_file_with_it() {
        let directory = tempfile::tempdir().unwrap();
        let listener = Listener::bind_in(directory.path()).unwrap();
        let path = listener.path().to_owned();
        assert_eq!(collector_of(&path), Some(std::process::id()));
        assert!(path.exists());
        drop(listener);
        assert!(!path.exists());
    }
}
