//! The program's terminal. The collector holds it, so that the program outlives the screen.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use rustix::termios::{Winsize, tcsetwinsize};
use vtop_shared::trace::OUTPUT_FILE;

/// How far a screen may fall behind before it misses output.
const KEPT_BYTES: usize = 4 << 20;
const MAX_ANSWER_BYTES: usize = 256 << 10;
/// A full file of output takes this name, in the place of the one before.
const OLDER_FILE_NAME: &str = "output.older.txt";
const MAX_FILE_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Terminal {
    master: Arc<File>,
    output: Arc<Mutex<Output>>,
    keys: mpsc::Sender<Vec<u8>>,
}

#[derive(Default)]
struct Output {
    offset: u64,
    bytes: VecDeque<u8>,
}

impl Terminal {
    pub fn hold(master: OwnedFd, directory: Option<&Path>) -> io::Result<Self> {
        let (keys, typed) = mpsc::channel::<Vec<u8>>();
        let terminal = Self { master: Arc::new(master.into()), output: Arc::default(), keys };
        let (reading, master) = (terminal.clone(), Arc::clone(&terminal.master));
        let log = directory.map(|directory| Log { directory: directory.into(), open: None });
        thread::Builder::new().spawn(move || reading.read(log))?;
        // A write waits for as long as the program does not read.
        thread::Builder::new()
            .spawn(move || typed.iter().try_for_each(|keys| (&*master).write_all(&keys)))?;
        Ok(terminal)
    }

    fn read(&self, mut log: Option<Log>) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let bytes = match (&*self.master).read(&mut buffer) {
                Ok(count @ 1..) => &buffer[..count],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                _ => return,
            };
            // On a full disk the trace's own writes fail too, and say so.
            log.take_if(|log| log.append(bytes).is_err());
            let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
            let excess = (output.bytes.len() + bytes.len()).saturating_sub(KEPT_BYTES);
            output.bytes.drain(..excess);
            output.offset += excess as u64;
            output.bytes.extend(bytes);
        }
    }

    /// Some output from `offset` on, and the offset of its first byte.
    pub fn output(&self, offset: u64) -> (u64, Vec<u8>) {
        let output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        let start = (offset.saturating_sub(output.offset) as usize).min(output.bytes.len());
        let bytes = output.bytes.range(start..).take(MAX_ANSWER_BYTES);
        (output.offset + start as u64, bytes.copied().collect())
    }

    /// These two have nobody to reach once the program has closed its terminal.
    pub fn input(&self, keys: Vec<u8>) {
        let _ = self.keys.send(keys);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.master, size);
    }
}

struct Log {
    directory: PathBuf,
    /// With the bytes written to it.
    open: Option<(File, usize)>,
}

impl Log {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let path = self.directory.join(OUTPUT_FILE);
        if self.open.take_if(|(_, written)| *written >= MAX_FILE_BYTES).is_some() {
            std::fs::rename(&path, self.directory.join(OLDER_FILE_NAME))?;
        }
        let create = || File::options().write(true).create_new(true).mode(0o600).open(path);
        let (file, written) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((create()?, 0)),
        };
        *written += bytes.len();
        file.write_all(bytes)
    }
}
