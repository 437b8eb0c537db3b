//! Answers the hub's parent, which is one more client of its run.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread;

use vtop_shared::job::{Down, Reply};

use super::{Hub, PATIENCE};
use crate::inbox::ClientId;
use crate::job::lock;
use crate::job::uplink::Uplink;

/// All others are random.
const PARENT: ClientId = 1;

impl Hub {
    pub(super) fn serve_parent(self: &Arc<Self>) -> io::Result<()> {
        self.join(PARENT);
        let hub = Arc::clone(self);
        let serve = move || {
            hub.place.uplink.iter().for_each(|uplink| hub.take_questions(uplink));
            lock(&hub.board).leave(PARENT);
            hub.own.leave(PARENT);
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    /// Returns when the parent is gone, or has all that it needs.
    fn take_questions(self: &Arc<Self>, uplink: &Uplink) {
        loop {
            let (ticket, question) = match uplink.next_question() {
                Ok(asked) => asked,
                Err(RecvTimeoutError::Timeout) if !self.is_finished() => continue,
                Err(_) => return,
            };
            let is_last = matches!(question, Down::Release { .. });
            let (hub, link) = (Arc::clone(self), Arc::clone(&uplink.link));
            let answer =
                move || link.reply(ticket, hub.answer_parent(question).unwrap_or(Reply::Done));
            if is_last {
                return answer();
            } else if thread::Builder::new().spawn(answer).is_err() {
                return;
            }
        }
    }

    fn answer_parent(&self, question: Down) -> Option<Reply> {
        let directory = self.place.directory.as_ref();
        match question {
            Down::News { is_fresh, budget } => {
                if std::mem::replace(&mut lock(&self.children).budget, budget) != budget {
                    budget.inspect(|&bytes| self.own.set_budget(bytes));
                }
                self.close_if_idle();
                self.update(PARENT, is_fresh, PATIENCE).map(Reply::Response)
            }
            Down::Ask(request) => self.answer_here(PARENT, request).map(Reply::Response),
            Down::Files => Some(Reply::Files(directory.map(|it| it.changes()).unwrap_or_default())),
            Down::Release { has_files } => {
                directory.filter(|_| has_files)?.remove_spool();
                None
            }
        }
    }
}
