//! A connection on which both ends ask, and any number of answers may be due at once.

use std::io::{BufReader, Read, Write};
use std::marker::PhantomData;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Reply;
use crate::wire::{self, Error, MAX_RESPONSE_BYTES};

/// Pairs a reply with its question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(u64);

#[derive(Serialize, Deserialize)]
enum Frame<Question> {
    Question(Ticket, Question),
    Reply(Ticket, Box<Reply>),
}

/// This end asks a `Question`.
pub struct Link<Question> {
    output: Mutex<Box<dyn Write + Send>>,
    state: Mutex<State>,
    question: PhantomData<fn(Question)>,
}

struct State {
    /// `None` once the other end has closed.
    due: Option<FxHashMap<Ticket, Sender<Reply>>>,
    asked: u64,
    heard: Instant,
}

impl<Question: Serialize> Link<Question> {
    /// No reply arrives until some thread is in [`Link::listen`].
    pub fn new(mut output: impl Write + Send + 'static) -> Result<Self, Error> {
        wire::write_greeting(&mut output)?;
        let state = State { due: Some(FxHashMap::default()), asked: 0, heard: Instant::now() };
        Ok(Self {
            output: Mutex::new(Box::new(output)),
            state: state.into(),
            question: PhantomData,
        })
    }

    /// Hands over the other end's questions until it closes.
    pub fn listen<Theirs: DeserializeOwned>(
        &self,
        input: impl Read,
        mut take: impl FnMut(Ticket, Theirs),
    ) -> Result<(), Error> {
        let mut input = BufReader::new(input);
        let ended = wire::find_greeting(&mut input).and_then(|()| {
            while let Some(frame) = wire::read_frame(&mut input, MAX_RESPONSE_BYTES)? {
                self.state().heard = Instant::now();
                match frame {
                    Frame::Question(ticket, question) => take(ticket, question),
                    Frame::Reply(ticket, reply) => {
                        let asker = self.state().due.as_mut().and_then(|due| due.remove(&ticket));
                        if let Some(asker) = asker {
                            // It may have stopped waiting.
                            let _ = asker.send(*reply);
                        }
                    }
                }
            }
            Ok(())
        });
        self.state().due = None;
        ended
    }

    /// The receiver fails if the other end closes first.
    pub fn send(&self, question: Question) -> Receiver<Reply> {
        let (asker, reply) = mpsc::channel();
        let mut state = self.state();
        state.asked += 1;
        let ticket = Ticket(state.asked);
        state.due.as_mut().map(|due| due.insert(ticket, asker));
        drop(state);
        if self.write(&Frame::Question(ticket, question)).is_err() {
            self.state().due.as_mut().map(|due| due.remove(&ticket));
        }
        reply
    }

    /// If it cannot be sent, the listener learns that the other end is gone.
    pub fn reply(&self, ticket: Ticket, reply: Reply) {
        let _ = self.write(&Frame::Reply(ticket, reply.into()));
    }

    pub fn is_closed(&self) -> bool {
        self.state().due.is_none()
    }

    /// How long the other end has said nothing.
    pub fn silence(&self) -> Duration {
        self.state().heard.elapsed()
    }

    fn write(&self, frame: &Frame<Question>) -> Result<(), Error> {
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        wire::write_frame(&mut *output, frame, MAX_RESPONSE_BYTES)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::job::{Down, Up};

    #[test]
    fn replies_find_their_questions_after_a_login_banner_and_none_outlasts_the_link() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(b"Welcome to vtop's cluster\n").unwrap();
        let child = Link::<Up>::new(ours.try_clone().unwrap()).unwrap();
        let parent = Link::<Down>::new(theirs.try_clone().unwrap()).unwrap();
        let replies = [Up::Deliver, Up::Time, Up::Time].map(|question| child.send(question));
        std::thread::scope(|scope| {
            scope.spawn(|| child.listen(&ours, |_, _: Down| {}));
            let mut tickets = Vec::new();
            let _ = parent.listen(&theirs, |ticket, _: Up| {
                tickets.push(ticket);
                if let [first, second, _] = tickets[..] {
                    parent.reply(second, Reply::Files(Vec::new()));
                    parent.reply(first, Reply::Done);
                    theirs.shutdown(std::net::Shutdown::Both).unwrap();
                }
            });
        });
        let replies = replies.map(|reply| reply.recv().ok());
        assert_eq!(replies, [Some(Reply::Done), Some(Reply::Files(Vec::new())), None]);
        assert!(child.is_closed() && child.send(Up::Time).recv().is_err());
    }
}
