//! Finds a program as `execvp` would, so that a mistake is reported before anything is started.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;
use vtop_abi::program::{HEAD_BYTES, interpreter_of_script};

/// glibc's choice when `PATH` is unset.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

#[derive(Debug)]
pub struct CannotRun {
    name: OsString,
    cause: io::Error,
}

impl CannotRun {
    pub fn new(name: &OsStr, cause: io::Error) -> Self {
        Self { name: name.into(), cause }
    }

    pub fn is_missing(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot run {:?}: {}", self.name, self.cause)
    }
}

impl std::error::Error for CannotRun {}

/// The result has a slash in it.
pub fn find(name: &OsStr) -> Result<CString, CannotRun> {
    if name.as_bytes().contains(&b'/') {
        return executable(name.as_ref()).map_err(|cause| CannotRun::new(name, cause));
    }
    let is_here = Path::new(name).is_file();
    let missing = if is_here { "it is not in PATH: put ./ before it" } else { "it is not in PATH" };
    let mut cause = io::Error::new(ErrorKind::NotFound, missing);
    for directory in env::split_paths(&env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())) {
        let directory = if directory.as_os_str().is_empty() { ".".into() } else { directory };
        let path = directory.join(name);
        match executable(&path) {
            Ok(path) => return Ok(path),
            Err(error) if path.is_file() => cause = error,
            Err(_) => {}
        }
    }
    Err(CannotRun::new(name, cause))
}

fn executable(path: &Path) -> io::Result<CString> {
    if path.metadata()?.is_dir() {
        return Err(Errno::ISDIR.into());
    }
    rustix::fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::empty())?;
    if let Some(interpreter) = missing_interpreter(path) {
        let cause = format!("its interpreter {interpreter:?} is missing");
        return Err(io::Error::new(ErrorKind::NotFound, cause));
    }
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn missing_interpreter(path: &Path) -> Option<CString> {
    let mut head = Vec::new();
    // Opening a pipe would block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    file.take(HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
    head.push(0);
    let [b'#', b'!', line @ ..] = &mut head[..] else { return None };
    let interpreter = interpreter_of_script(line).filter(|it| !it.is_empty())?;
    (rustix::fs::stat(interpreter).err() == Some(Errno::NOENT)).then(|| interpreter.into())
}
