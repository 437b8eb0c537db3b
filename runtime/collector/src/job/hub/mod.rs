//! Answers clients for the whole job: for its own run, for its children, or by asking its parent.

mod children;
mod parent;
mod timeline;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

use vtop_shared::ids::RegionId;
use vtop_shared::job::{Reply, Up};
use vtop_shared::profile::{Profile, Run};
use vtop_shared::protocol::{Control, Request, Response, Update};
use vtop_shared::settings::Settings;
use vtop_shared::trace::Trace;

use self::children::Children;
use super::branch::Branch;
use super::{Place, lock};
use crate::inbox::ClientId;
use crate::run::Board;
use crate::server::Sources;

/// A screen goes on without the children that take longer.
const SCREEN_PATIENCE: Duration = Duration::from_millis(400);
const PATIENCE: Duration = Duration::from_secs(20);
/// How long the rest of a job is waited for, once some of it has ended.
const END_PATIENCE: Duration = Duration::from_secs(5);
const END_PERIOD: Duration = Duration::from_millis(20);

pub struct Hub {
    own: Sources,
    place: Place,
    children: Mutex<Children>,
    /// Of the children alone.
    board: Mutex<Board>,
    /// The latest of the own run. While it is locked, both boards are reset or neither.
    run: Mutex<Option<Run>>,
    /// For the lanes of children that are gone.
    trace: Mutex<Option<Trace>>,
    keeping_watch: Once,
    is_summary_claimed: AtomicBool,
}

impl Hub {
    pub fn start(own: Sources, place: Place, settings: &Settings) -> io::Result<Arc<Self>> {
        let children = Children::new(settings).into();
        let (board, run, trace, is_summary_claimed) = Default::default();
        let hub = Arc::new(Self {
            own,
            place,
            children,
            board,
            run,
            trace,
            keeping_watch: Once::new(),
            is_summary_claimed,
        });
        hub.place.notice.iter().for_each(|notice| hub.tell(notice.clone()));
        if hub.place.uplink.is_some() {
            hub.serve_parent()?;
        }
        if hub.place.patience.is_some() {
            hub.keep_watch();
        }
        Ok(hub)
    }

    pub fn join(&self, client: ClientId) {
        self.own.join(client);
    }

    pub fn leave(&self, client: ClientId) {
        lock(&self.board).leave(client);
        self.own.leave(client);
        self.place.uplink.as_ref().map(|uplink| uplink.link.send(Up::Forget { client }));
    }

    pub fn answer(&self, client: ClientId, request: Request) -> Option<Response> {
        use Request::{AwaitEnd, Input, Output, Resize, Snapshot, Timeline, WholeRun};
        match request {
            Request::Options => Some(Response::Options(self.place.options.clone())),
            Request::Deliver => {
                self.deliver();
                let is_first = self.place.uplink.as_ref().is_none_or(|uplink| uplink.is_first);
                Some(if is_first { Response::Yes } else { Response::No })
            }
            Request::Update
            | Request::Control(_)
            | Request::Filter(_)
            | Snapshot
            | WholeRun
            | Timeline(_)
            | AwaitEnd
            | Request::ClaimSummary
            | Output { .. }
            | Input(_)
            | Resize { .. } => {
                let uplink = self.place.uplink.as_ref();
                match uplink.and_then(|it| it.ask(Up::Forward { client, request: request.clone() }))
                {
                    Some(Reply::Response(response)) => Some(response),
                    _ => self.answer_here(client, request),
                }
            }
            _ => self.own.answer(client, request),
        }
    }

    /// For this collector and its descendants.
    fn answer_here(&self, client: ClientId, request: Request) -> Option<Response> {
        let has_children = !self.branches().is_empty();
        match request {
            Request::Update => self.update(client, has_children, SCREEN_PATIENCE),
            Request::Snapshot | Request::WholeRun if has_children => self.profile(client, request),
            Request::Control(Control::Reset) => self.reset(client, request, None),
            Request::Control(Control::ResetRegion(it)) => self.reset(client, request, Some(it)),
            Request::Control(_) | Request::Filter(_) => self.order(client, request),
            Request::Timeline(query) if has_children => self.timeline(client, query),
            Request::ClaimSummary => {
                let is_taken = self.is_summary_claimed.swap(true, Relaxed);
                Some(if is_taken { Response::No } else { Response::Yes })
            }
            Request::AwaitEnd => Some(if self.await_end() { Response::Yes } else { Response::No }),
            _ => self.own.answer(client, request),
        }
    }

    /// Fresh updates cover the same stretch of time on every node, which rates depend on.
    fn update(&self, client: ClientId, is_fresh: bool, patience: Duration) -> Option<Response> {
        let gathering = is_fresh.then(|| self.begin_everywhere(None));
        let mut latest_run = lock(&self.run);
        let request = if is_fresh { Request::News } else { Request::Update };
        let Response::Update(own) = self.own.answer(client, request)? else { return None };
        finish(gathering.unwrap_or_default(), patience);
        let (wrap, own): (fn(_) -> _, _) = match own {
            Update::Replace(own) => (Update::Replace, own),
            Update::Merge(own) => (Update::Merge, own),
        };
        // Before the news is taken, so that an update which says so has the last of it.
        let is_active = self.has_active_children();
        let (Update::Replace(theirs) | Update::Merge(theirs)) = lock(&self.board).update(client);
        if own.run.is_some() {
            latest_run.clone_from(&own.run);
        }
        let mut news = sum(own, theirs, is_active);
        if self.place.uplink.is_some() || !self.branches().is_empty() {
            news.run =
                latest_run.clone().map(|run| Run { finished: run.finished && !is_active, ..run });
        }
        Some(Response::Update(wrap(news)))
    }

    fn profile(&self, client: ClientId, request: Request) -> Option<Response> {
        let is_whole = request == Request::WholeRun;
        if is_whole && self.own.is_finished() {
            self.await_end();
        }
        finish(self.begin_everywhere(None), PATIENCE);
        let _in_step = lock(&self.run);
        let Response::Profile(own) = self.own.answer(client, request)? else { return None };
        let is_active = self.has_active_children();
        let board = lock(&self.board);
        let theirs = if is_whole { board.whole_run() } else { board.since_reset() };
        Some(Response::Profile(sum(own, theirs.clone(), is_active)))
    }

    fn order(&self, client: ClientId, order: Request) -> Option<Response> {
        let response = self.own.answer(client, order.clone())?;
        if !matches!(response, Response::Filtered(Err(_))) {
            finish(self.begin_everywhere(Some(&order)), PATIENCE);
        }
        Some(response)
    }

    /// Children send what is new, so only the sums here need to start afresh.
    fn reset(
        &self,
        client: ClientId,
        request: Request,
        region: Option<RegionId>,
    ) -> Option<Response> {
        finish(self.begin_everywhere(None), PATIENCE);
        let _in_step = lock(&self.run);
        lock(&self.board).reset(region);
        self.own.answer(client, request)
    }

    fn is_finished(&self) -> bool {
        self.own.is_finished() && !self.has_active_children()
    }

    fn await_end(&self) -> bool {
        let deadline = Instant::now() + END_PATIENCE;
        while !self.is_finished() && Instant::now() < deadline {
            // Those that still run would be made to sum up again and again.
            if self.own.is_finished() {
                finish(self.begin_everywhere(None), SCREEN_PATIENCE);
            }
            self.close_if_idle();
            thread::sleep(END_PERIOD);
        }
        self.is_finished()
    }

    /// Passes the end of a rank up, as far as it ends anything. A launcher may kill what is left on
    /// a node once its last rank has ended, so that rank waits for the others that this hub needs.
    fn deliver(&self) {
        if self.place.patience.is_some() && lock(&self.children).waits_only_for_others() {
            self.await_end();
        }
        self.close_if_idle();
        if let Some(uplink) = self.place.uplink.as_ref().filter(|_| self.is_finished()) {
            uplink.ask(Up::Deliver);
        }
    }
}

type Begun = Vec<(Arc<Branch>, Receiver<()>)>;

fn finish(begun: Begun, patience: Duration) {
    let deadline = Instant::now() + patience;
    for (branch, done) in begun {
        branch.wait(&done, deadline);
    }
}

/// `theirs` may be far larger.
fn sum(own: Profile, mut theirs: Profile, is_active: bool) -> Profile {
    if theirs == Profile::default() {
        theirs = own;
    } else {
        theirs.merge(&own);
    }
    theirs.run.iter_mut().for_each(|run| run.finished &= !is_active);
    theirs
}
