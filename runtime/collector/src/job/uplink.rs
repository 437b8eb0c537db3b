//! A collector's link to its parent, and the pings that keep its clock on the job's.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use vtop_shared::job::{Course, Down, Link, Ping, Pings, Ranks, Reply, Ticket, Up, Welcome};
use vtop_shared::wire::Error;

use super::{lock, time};
use crate::clock;

/// It includes logging in.
const JOIN_PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(60);
const PINGS_AT_ONCE: usize = 16;
/// A slow link gets fewer.
const PING_TIME: Duration = Duration::from_millis(50);
const PING_PERIOD: Duration = Duration::from_secs(1);
/// Sooner than a correction of the parent's takes effect.
const COPY_PERIOD: Duration = Duration::from_millis(250);

pub struct Uplink {
    pub link: Arc<Link<Up>>,
    pub is_first: bool,
    questions: Mutex<Receiver<(Ticket, Down)>>,
}

impl Uplink {
    /// The clock is the job's when this returns.
    pub fn join(parent: [OwnedFd; 2], ranks: Option<Ranks>) -> Result<(Self, Welcome), Error> {
        let [input, output] = parent.map(File::from);
        let link = Arc::new(Link::new(output)?);
        let (sender, questions) = mpsc::channel();
        let listener = Arc::clone(&link);
        let listen = move || listener.listen(input, |ticket, it| drop(sender.send((ticket, it))));
        thread::Builder::new().spawn(listen)?;

        let mut follower =
            Follower { link: Arc::clone(&link), pings: Pings::default(), course: None };
        let mut period = follower.set_clock(JOIN_PATIENCE)?;
        let Reply::Welcome(welcome) = ask(&link, Up::Join { ranks, is_own: true }, JOIN_PATIENCE)?
        else {
            return Err(Error::Closed);
        };
        thread::Builder::new().spawn(move || {
            while !follower.link.is_closed() {
                thread::sleep(period);
                period = follower.set_clock(PATIENCE).unwrap_or(period);
            }
        })?;
        Ok((Self { link, is_first: welcome.is_first, questions: questions.into() }, welcome))
    }

    pub fn ask(&self, question: Up) -> Option<Reply> {
        ask(&self.link, question, PATIENCE).ok()
    }

    pub fn next_question(&self) -> Result<(Ticket, Down), RecvTimeoutError> {
        lock(&self.questions).recv_timeout(PATIENCE)
    }
}

fn ask(link: &Link<Up>, question: Up, patience: Duration) -> Result<Reply, Error> {
    link.send(question).recv_timeout(patience).map_err(|error| match error {
        RecvTimeoutError::Timeout => Error::Silent,
        RecvTimeoutError::Disconnected => Error::Closed,
    })
}

struct Follower {
    link: Arc<Link<Up>>,
    pings: Pings,
    course: Option<Course>,
}

impl Follower {
    /// Returns when to do so again.
    fn set_clock(&mut self, patience: Duration) -> Result<Duration, Error> {
        let (mut start, mut parents_error_ns) = (None, None);
        for _ in 0..PINGS_AT_ONCE {
            let sent_ns = clock::raw_ns();
            let reply = ask(&self.link, Up::Time, patience)?;
            let received_ns = clock::raw_ns();
            let Reply::Time { now_ns, clock, course, error_ns } = reply else {
                return Err(Error::Unexpected);
            };
            if clock == time::identity() {
                time::follow(course, error_ns);
                return Ok(COPY_PERIOD);
            }
            parents_error_ns = error_ns;
            self.pings.add(Ping { sent_ns, answered_ns: now_ns, received_ns });
            if start.get_or_insert_with(Instant::now).elapsed() > PING_TIME {
                break;
            }
        }
        if let Some(estimate) = self.pings.estimate() {
            let now_ns = clock::raw_ns();
            let course = self.course.get_or_insert(Course::level(estimate.offset_ns(now_ns)));
            let own_error_ns = course.steer(now_ns, &estimate).saturating_add(estimate.error_ns);
            time::follow(*course, parents_error_ns.map(|it| it.saturating_add(own_error_ns)));
        }
        Ok(PING_PERIOD)
    }
}
