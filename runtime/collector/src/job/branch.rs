//! A child of this collector, and the thread that fetches its news and files.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use vtop_shared::ids::HostId;
use vtop_shared::job::{Down, Link, Reply};
use vtop_shared::profile::{Ending, Notice, Span};
use vtop_shared::protocol::{Request, Response, Update};

use super::{Hub, lock};

/// A child says something every second.
const LOST_AFTER: Duration = Duration::from_secs(10);
/// While no client asks.
const NEWS_PERIOD: Duration = Duration::from_secs(1);
const LOOK_PERIOD: Duration = Duration::from_millis(50);

pub struct Branch {
    pub link: Link<Down>,
    stream: UnixStream,
    tasks: Sender<Task>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// The child and its descendants. Empty until it has joined.
    pub hosts: Vec<HostId>,
    pub is_rank: bool,
    pub ending: Option<Ending>,
    /// The hub has all that it will ever have.
    pub is_finished: bool,
    pub is_shown_as_lost: bool,
}

/// Without an order, it asks for fresh news. The sender is dropped when it is done.
pub struct Task(Option<Request>, #[expect(dead_code, reason = "see above")] Sender<()>);

impl Branch {
    pub fn new(stream: &UnixStream) -> Option<(Self, Receiver<Task>)> {
        let (tasks, queue) = mpsc::channel();
        let link = Link::new(stream.try_clone().ok()?).ok()?;
        Some((
            Self { link, stream: stream.try_clone().ok()?, tasks, state: Mutex::default() },
            queue,
        ))
    }

    pub fn is_lost(&self) -> bool {
        !lock(&self.state).is_finished
            && (self.link.is_closed() || self.link.silence() > LOST_AFTER)
    }

    /// More is still expected of it.
    pub fn is_active(&self) -> bool {
        !self.is_lost() && !lock(&self.state).is_finished
    }

    pub fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// See [`Task`].
    pub fn begin(&self, order: Option<Request>) -> Receiver<()> {
        let (done, wait) = mpsc::channel();
        let _ = self.tasks.send(Task(order, done));
        wait
    }

    /// Gives up at the `deadline`, or when the child is lost.
    pub fn wait<T>(&self, answer: &Receiver<T>, deadline: Instant) -> Option<T> {
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            match answer.recv_timeout(time_left.min(LOOK_PERIOD)) {
                Err(RecvTimeoutError::Timeout) if !time_left.is_zero() && !self.is_lost() => {}
                answer => return answer.ok(),
            }
        }
    }

    /// Returns when the child has finished or is gone.
    pub fn work(&self, queue: Receiver<Task>, hub: &Hub) -> Option<()> {
        let mut has_copied_all = true;
        loop {
            let first = queue.recv_timeout(NEWS_PERIOD).ok();
            let tasks: Vec<_> = first.into_iter().chain(queue.try_iter()).collect();
            for order in tasks.iter().filter_map(|task| task.0.clone()) {
                self.ask(Down::Ask(order))?;
            }
            let is_finished = self.fetch_news(hub, !tasks.is_empty())?;
            // A screen need not wait for the files, but whoever waits for the end does.
            let waiting = is_finished.then_some(tasks);
            loop {
                let Reply::Files(changes) = self.ask(Down::Files)? else { return None };
                if let Some(Err(error)) = hub.copy(&changes) {
                    has_copied_all = false;
                    hub.tell(Notice(format!("Another node's trace could not be copied: {error}.")));
                }
                if changes.is_empty() || !is_finished {
                    break;
                }
            }
            if is_finished {
                lock(&self.state).is_finished = true;
                self.ask(Down::Release { has_files: has_copied_all });
                drop(waiting);
                return Some(());
            }
        }
    }

    fn ask(&self, question: Down) -> Option<Reply> {
        self.link.send(question).recv().ok()
    }

    /// Returns whether it was the last.
    fn fetch_news(&self, hub: &Hub, is_fresh: bool) -> Option<bool> {
        let reply = self.ask(Down::News { is_fresh, budget: hub.budget_share() })?;
        let Reply::Response(Response::Update(Update::Replace(mut news) | Update::Merge(mut news))) =
            reply
        else {
            return None;
        };
        // The root's own run speaks for the job.
        let run = news.run.take().unwrap_or_default();
        (news.span, news.pauses) = (Span::default(), Vec::new());
        hub.add(news);
        lock(&self.state).ending = run.ending;
        Some(run.finished)
    }
}
