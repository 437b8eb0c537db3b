//! Holds a rank's `MPI_Abort` back until its vtop has printed the summary, as some launchers then
//! kill everything at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use vtop_shared::protocol::Response;

use super::family::Family;
use super::mpi;
use crate::inbox::ClientId;

/// A client that has asked to hear of it.
pub struct Watcher {
    pub client: ClientId,
    answer: Option<Sender<Response>>,
}

impl Watcher {
    pub fn new(client: ClientId, answer: Sender<Response>) -> Self {
        Self { client, answer: Some(answer) }
    }

    pub fn look(&mut self, family: &mut Family, is_finished: bool) {
        hold(family, true);
        let mut controls = family.images().filter_map(|image| image.control());
        let has_aborted = controls.any(|control| mpi::abort(&control.mpi).is_some());
        if let Some(answer) = self.answer.take_if(|_| has_aborted || is_finished) {
            // The client may have left.
            let _ = answer.send(if has_aborted { Response::Yes } else { Response::No });
        }
    }

    pub fn let_go(self, family: &mut Family) {
        hold(family, false);
    }
}

fn hold(family: &mut Family, is_held: bool) {
    for control in family.images().filter_map(|image| image.control()) {
        control.mpi.holds_abort.store(is_held.into(), Relaxed);
    }
}
