//! Letters to the run's thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

use rustix::event::{EventfdFlags, eventfd};
use vtop_shared::profile::{CounterId, Notice};
use vtop_shared::protocol::{Request, Response};

use crate::reception::Arrival;

pub type ClientId = u64;

pub enum Letter {
    Arrival(Box<Arrival>),
    Notice(Notice),
    /// What to tell if the run ends before this client's next such letter.
    NoticeAtEnd(ClientId, Option<Notice>),
    ResetCounter(CounterId),
    Joined(ClientId),
    Left(ClientId),
    Question(Question),
}

pub struct Question {
    pub client: ClientId,
    pub request: Request,
    pub answer: mpsc::Sender<Response>,
}

#[derive(Clone)]
pub struct Sender {
    letters: mpsc::Sender<Letter>,
    bell: Arc<OwnedFd>,
}

pub struct Inbox {
    letters: mpsc::Receiver<Letter>,
    bell: Arc<OwnedFd>,
}

pub fn new() -> io::Result<(Sender, Inbox)> {
    let (sender, receiver) = mpsc::channel();
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    Ok((Sender { letters: sender, bell: Arc::clone(&bell) }, Inbox { letters: receiver, bell }))
}

impl Sender {
    /// The letter is read in the run's next round. Once the run is over, nobody needs it.
    pub fn post(&self, letter: Letter) {
        let _ = self.letters.send(letter);
    }

    pub fn post_and_wake(&self, letter: Letter) {
        self.post(letter);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Inbox {
    /// To be watched for edges: it is never read.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn take(&self) -> Option<Letter> {
        self.letters.try_recv().ok()
    }
}
