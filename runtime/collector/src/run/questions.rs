//! What clients ask of the run.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use vtop_abi::segment::mode;
use vtop_shared::profile::{Ending, Profile, Timing};
use vtop_shared::protocol::{Control, Request, Response};

use super::{Run, meter};
use crate::inbox::ClientId;

/// A process that is stopped does not answer.
const FLUSH_PATIENCE: Duration = Duration::from_millis(100);

impl Run {
    pub(super) fn answer(&mut self, client: ClientId, request: Request) -> Response {
        let yes_if = |is_so| if is_so { Response::Yes } else { Response::No };
        match request {
            Request::HasProcess(pid) => {
                self.catch_up();
                let is_launcher = self.launcher.as_ref().is_some_and(|it| it.pid == pid);
                yes_if(!self.is_detached && (is_launcher || self.family.has(pid)))
            }
            Request::HasTrace { device, inode } => yes_if(self.trace_file == Some((device, inode))),
            Request::Update => Response::Update(self.board.update(client)),
            Request::News => {
                self.bring_up_to_date();
                Response::Update(self.board.update(client))
            }
            Request::Snapshot => {
                self.bring_up_to_date();
                Response::Profile(self.board.since_reset().clone())
            }
            Request::WholeRun => {
                self.bring_up_to_date();
                self.ledger.writer.flush();
                Response::Profile(self.board.whole_run().clone())
            }
            Request::Control(control) => {
                self.control(control);
                Response::Yes
            }
            Request::Filter(filter) => Response::Filtered(self.change_filter(*filter)),
            Request::ProgramEnded(ending, peak_bytes) => {
                self.catch_up();
                if let Some(bytes) = peak_bytes.filter(|_| !self.ledger.run.paused) {
                    meter::add_peak(&mut self.ledger.next.counters, bytes);
                }
                self.end_first_process(Some(ending));
                self.finish_if_over();
                Response::Yes
            }
            Request::Timeline(_)
            | Request::Output { .. }
            | Request::Input(_)
            | Request::Resize { .. }
            | Request::Blocks
            | Request::Options
            | Request::Link { .. }
            | Request::Deliver
            | Request::ClaimSummary
            | Request::AwaitAbort
            | Request::AwaitEnd => Response::No,
        }
    }

    /// Gets the work that has ended on a GPU out of CUPTI's buffers.
    fn flush_gpus(&mut self) {
        let flushes: Vec<_> = self.family.images().filter_map(|image| image.flush_gpu()).collect();
        let deadline = Instant::now() + FLUSH_PATIENCE;
        flushes.into_iter().for_each(|flush| flush.wait(deadline));
    }

    pub(super) fn bring_up_to_date(&mut self) {
        self.flush_gpus();
        self.catch_up();
        self.finish_if_over();
        self.summarize();
    }

    pub(super) fn control(&mut self, control: Control) {
        let paused = self.ledger.run.paused;
        match control {
            Control::Reset | Control::ResetRegion(_) => {
                self.bring_up_to_date();
                let region = if let Control::ResetRegion(it) = control { Some(it) } else { None };
                return self.board.reset(region);
            }
            _ if self.ledger.run.finished => return,
            // Counts are read while every call is still timed as usual, and again once it is so anew.
            Control::Pause if !paused => {
                self.set_paused(true);
                self.change_mode(|mode| mode | mode::PAUSED);
            }
            Control::Resume if paused => {
                self.change_mode(|mode| mode & !mode::PAUSED);
                self.set_paused(false);
            }
            Control::Pause | Control::Resume => {}
            Control::SetTiming(region, timing) => {
                let told = &mut self.ledger.run.timing;
                told.insert(region, timing);
                told.retain(|_, timing| *timing != Timing::Adaptive);
                let overrides = u32::from(!told.is_empty()) * mode::OVERRIDES;
                self.family.images().for_each(|image| image.set_timing(region, timing));
                self.change_mode(|mode| mode & !mode::OVERRIDES | overrides);
            }
            Control::Detach => {
                let since = super::attached::boot_ticks();
                self.flush_gpus();
                self.change_mode(|mode| mode | mode::PAUSED | mode::DETACHED);
                let patched = self.patched_processes();
                self.family.detach(&mut self.ledger);
                self.restore(patched, since);
                self.is_detached = true;
                self.finish();
            }
        }
        self.summarize();
    }

    fn set_paused(&mut self, paused: bool) {
        self.flush_gpus();
        self.catch_up();
        self.summarize();
        self.ledger.run.paused = paused;
        self.ledger.gpus.set_paused(self.ledger.now_ns, paused);
        self.family.images().for_each(|image| image.set_paused(self.ledger.now_ns, paused));
    }

    fn change_mode(&mut self, change: impl FnOnce(u32) -> u32) {
        let new = {
            let mut mode = self.mode.lock().unwrap_or_else(PoisonError::into_inner);
            *mode = change(*mode);
            *mode
        };
        // Twice, for a thread that claims its area under the old mode while the first is under way.
        for _ in 0..2 {
            self.catch_up();
            self.family.images().for_each(|image| image.set_mode(new));
        }
    }

    /// `seen` is what its parent saw.
    pub(super) fn end_first_process(&mut self, seen: Option<Ending>) {
        let Some((key, mut process)) = self.family.first_process.take() else {
            self.ledger.run.ending = seen.or(Some(Ending::Unseen));
            return self.announce_ending();
        };
        if process.ending != Some(Ending::Replaced) && !self.is_detached {
            process.ending = seen.or(process.ending);
        }
        self.ledger.run.ending = seen.or(process.ending);
        self.ledger.next.processes.insert(key, process);
        self.announce_ending();
    }

    /// After a detach there are no more summaries to carry it.
    fn announce_ending(&mut self) {
        if self.ledger.run.finished {
            self.board.add(&Profile { run: Some(self.ledger.run.clone()), ..Default::default() });
        }
    }
}
