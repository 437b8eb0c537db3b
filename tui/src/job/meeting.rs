//! The file through which the ranks of one job on one node find their hub.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use vtop_shared::client::Client;
use vtop_shared::socket;

const LOOK_PERIOD: Duration = Duration::from_millis(10);

pub struct Meeting(PathBuf);

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    socket: PathBuf,
    options: Vec<String>,
}

impl Meeting {
    pub fn of(key: &str) -> io::Result<Self> {
        Ok(Self(socket::directory()?.join(key).with_extension("job")))
    }

    /// Only the holder starts a hub.
    pub fn lock(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).open(&self.0)?;
        file.lock().map(|()| file)
    }

    pub fn announce(&self, socket: &Path, options: &[String]) -> io::Result<()> {
        fs::write(
            &self.0,
            serde_json::to_vec(&Entry { socket: socket.into(), options: options.into() })?,
        )
    }

    /// Unless another hub has taken over.
    pub fn withdraw(&self, socket: Option<&Path>) {
        if self.read().is_none_or(|entry| Some(&*entry.socket) == socket) {
            let _ = fs::remove_file(&self.0);
        }
    }

    /// A link to the hub for a collector on `node`, and the job's options.
    pub fn join(&self, node: &str, patience: Duration) -> Option<(UnixStream, Vec<String>)> {
        let start = Instant::now();
        loop {
            let link = |it: Entry| {
                Some((Client::connect(&it.socket).ok()?.into_link(node).ok()?, it.options))
            };
            match self.read().and_then(link) {
                None if start.elapsed() < patience => std::thread::sleep(LOOK_PERIOD),
                joined => return joined,
            }
        }
    }

    fn read(&self) -> Option<Entry> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }
}
