//! Everything that wakes the screen arrives in one queue: keys, signals and the collector's answers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crossterm::event::{self, Event};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use super::digest::Digested;
use super::link::Answer;
use super::terminal;

/// How soon the reader of keys notices that the screen or the terminal has closed.
const KEY_PATIENCE: Duration = Duration::from_millis(200);

pub enum Message {
    Input(Event),
    /// SIGTERM, SIGHUP or SIGINT.
    Terminate(i32),
    Continued,
    TerminalClosed,
    Answer(Answer),
    Digested(Digested),
}

pub struct Inbox {
    sender: Sender<Message>,
    receiver: Receiver<Message>,
    signals: Handle,
    closed: Arc<AtomicBool>,
}

impl Inbox {
    /// Catches signals from now on. Afterwards the caught ones are ignored, so that the caller
    /// can finish.
    pub fn open() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let mut signals = Signals::new([SIGTERM, SIGHUP, SIGINT, SIGCONT])?;
        let inbox = Self { sender, receiver, signals: signals.handle(), closed: Arc::default() };
        let sender = inbox.sender();
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| match signal {
                SIGCONT => sender.send(Message::Continued).ok(),
                _ => sender.send(Message::Terminate(signal)).ok(),
            })
        });
        Ok(inbox)
    }

    /// The terminal must be in raw mode. The thread ends soon after the inbox is dropped.
    pub fn read_keys(&self) -> JoinHandle<()> {
        let (sender, closed) = (self.sender(), Arc::clone(&self.closed));
        std::thread::spawn(move || {
            while let Ok(has_event) = event::poll(KEY_PATIENCE) {
                // An event that is not read stays with crossterm, for the next screen.
                if closed.load(Ordering::Relaxed) {
                    return;
                }
                if terminal::has_hung_up() {
                    break;
                }
                if has_event && let Ok(event) = event::read() {
                    let _ = sender.send(Message::Input(event));
                }
            }
            let _ = sender.send(Message::TerminalClosed);
        })
    }

    /// Leaves the keys to whatever else uses the terminal, until they are read again.
    pub fn stop_reading(&self, reader: JoinHandle<()>) {
        self.closed.store(true, Ordering::Relaxed);
        let _ = reader.join();
        self.closed.store(false, Ordering::Relaxed);
    }

    pub fn sender(&self) -> Sender<Message> {
        self.sender.clone()
    }

    /// Waits for one message, and adds those that are already behind it.
    pub fn wait(&self, patience: Duration) -> Vec<Message> {
        let first = self.receiver.recv_timeout(patience).ok();
        first.into_iter().chain(self.receiver.try_iter()).collect()
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        self.signals.close();
    }
}
