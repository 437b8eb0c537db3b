//! A hub's side of the links to its children, and what it knows of them.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use vtop_shared::ids::HostId;
use vtop_shared::job::{Ranks, Reply, Up, Welcome};
use vtop_shared::profile::{Ending, Host, Notice, Profile};
use vtop_shared::protocol::{Control, Request, Response};
use vtop_shared::settings::Settings;
use vtop_shared::socket::Connection;
use vtop_shared::trace::FileChange;

use super::{Begun, Hub, PATIENCE, finish};
use crate::inbox::ClientId;
use crate::job::branch::{Branch, Task};
use crate::job::{host, lock, time};

const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// For the first rank of a hub that has no program.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// A collector's share of the budget is never less.
const MIN_BUDGET_BYTES: u64 = 1 << 20;
const PAUSE: Request = Request::Control(Control::Pause);
const RESUME: Request = Request::Control(Control::Resume);

pub struct Children {
    /// Those that have joined.
    branches: Vec<Arc<Branch>>,
    /// Links whose child has yet to join.
    arriving: u32,
    /// Their ends here, to hang up on once the run is over.
    strangers: Vec<(ClientId, Arc<Branch>)>,
    /// How many collectors have joined through this one, and how many of them follow a rank.
    collectors: u32,
    ranks: u32,
    expected_ranks: u32,
    /// The controls and filters that are still in force, for whoever joins later.
    orders: Vec<Request>,
    /// At a root the job's, and elsewhere a share of it.
    pub budget: Option<u64>,
    last_active: Instant,
    is_closed: bool,
}

impl Children {
    pub fn new(settings: &Settings) -> Self {
        Self {
            branches: Vec::new(),
            arriving: 0,
            strangers: Vec::new(),
            collectors: 0,
            ranks: 0,
            expected_ranks: u32::MAX,
            orders: Vec::from_iter(settings.paused.then_some(PAUSE)),
            budget: (!settings.all).then_some(settings.budget),
            last_active: Instant::now(),
            is_closed: false,
        }
    }

    /// No rank that joined this hub itself still runs, and none is known to be coming.
    pub fn waits_only_for_others(&self) -> bool {
        !self.branches.iter().any(|branch| branch.is_active() && lock(&branch.state).is_rank)
    }

    fn note(&mut self, order: &Request) {
        self.orders.retain(|old| old != order && (old, order) != (&PAUSE, &RESUME));
        self.orders.extend((*order != RESUME).then(|| order.clone()));
    }
}

/// What the threads of one link share.
struct Visit {
    client: ClientId,
    branch: Arc<Branch>,
    /// Until the child has joined.
    queue: Mutex<Option<Receiver<Task>>>,
    /// The clients whose requests came this way.
    clients: Mutex<FxHashSet<u64>>,
}

fn untraced(node: &str, why: &str) -> Notice {
    Notice(format!(
        "Node {node} is not traced, as vtop did not start there ({why}). It needs the same vtop, at \
         the same path or in PATH."
    ))
}

impl Hub {
    /// Serves a link until the child closes it.
    pub fn adopt(self: &Arc<Self>, client: ClientId, mut connection: Connection, node: &str) {
        let is_open = {
            let mut children = lock(&self.children);
            children.arriving += 1;
            !children.is_closed && !self.own.is_finished()
        };
        // A short job may be over before ssh has found out.
        self.own.tell_at_end(client, Some(untraced(node, "there was no answer")));
        let sent = connection.send(&if is_open { Response::Yes } else { Response::No });
        let serve = || self.serve_child(client, &connection.into_stream());
        let served = (is_open && sent.is_ok()).then(serve).flatten();
        if let Some(Err(why)) = served.as_ref().filter(|_| !self.own.is_finished()) {
            self.tell(untraced(node, why));
        }
        if served != Some(Ok(())) {
            self.end_arrival(&mut lock(&self.children), client);
        }
    }

    fn end_arrival(&self, children: &mut Children, client: ClientId) {
        self.own.tell_at_end(client, None);
        children.arriving -= 1;
        children.strangers.retain(|&(other, _)| other != client);
    }

    /// The error is why the child never joined.
    fn serve_child(
        self: &Arc<Self>,
        client: ClientId,
        stream: &UnixStream,
    ) -> Option<Result<(), String>> {
        let (branch, queue) = Branch::new(stream)?;
        let (queue, clients) = (Some(queue).into(), Mutex::default());
        let visit = Arc::new(Visit { client, branch: branch.into(), queue, clients });
        lock(&self.children).strangers.push((client, Arc::clone(&visit.branch)));
        self.keep_watch();
        let link = &visit.branch.link;
        let ended = link.listen(stream, |ticket, question| {
            if question == Up::Time {
                return link.reply(ticket, time::reply(self.own.origin));
            }
            let (hub, visit) = (Arc::clone(self), Arc::clone(&visit));
            let answer = move || {
                let reply = hub.answer_child(&visit, question).unwrap_or(Reply::Done);
                visit.branch.link.reply(ticket, reply);
            };
            if thread::Builder::new().spawn(answer).is_err() {
                link.reply(ticket, Reply::Done);
            }
        });
        visit.branch.hang_up();
        self.mark_lost();
        lock(&visit.clients).drain().for_each(|client| self.leave(client));
        Some(match lock(&visit.queue).take() {
            Some(_) => Err(ended.map_or_else(|error| error.to_string(), |()| "it left".into())),
            None => Ok(()),
        })
    }

    fn answer_child(self: &Arc<Self>, visit: &Visit, question: Up) -> Option<Reply> {
        match question {
            Up::Join { ranks, is_own } => {
                return self.welcome(visit, ranks, is_own).map(Reply::Welcome);
            }
            Up::Forward { client, request } => {
                lock(&visit.clients).insert(client);
                let response = self.answer(client, request);
                if visit.branch.link.is_closed() {
                    self.leave(client);
                }
                return response.map(Reply::Response);
            }
            Up::Forget { client } => {
                lock(&visit.clients).take(&client).inspect(|&client| self.leave(client));
            }
            Up::Deliver => {
                finish(vec![(Arc::clone(&visit.branch), visit.branch.begin(None))], PATIENCE);
                if lock(&visit.branch.state).is_rank {
                    self.deliver();
                }
            }
            Up::Time => {}
        }
        None
    }

    fn welcome(
        self: &Arc<Self>,
        visit: &Visit,
        ranks: Option<Ranks>,
        is_own: bool,
    ) -> Option<Welcome> {
        let from_root = match &self.place.uplink {
            Some(uplink) => match uplink.ask(Up::Join { ranks, is_own: false })? {
                Reply::Welcome(welcome) => Some((welcome.host, welcome.is_first)),
                _ => return None,
            },
            None => None,
        };
        let queue = lock(&visit.queue).take_if(|_| is_own);
        let mut children = lock(&self.children);
        children.collectors += 1;
        let is_first = ranks.is_some() && children.ranks == 0;
        let (host, is_first) =
            from_root.unwrap_or((HostId(host().0 + children.collectors), is_first));
        if let Some(Ranks { on_node, in_job }) = ranks {
            children.ranks += 1;
            // A root that could not reach the others has only its own node.
            let is_root = from_root.is_none() && self.place.notice.is_none();
            children.expected_ranks = if is_root { in_job } else { on_node };
        }
        let branch = &visit.branch;
        lock(&branch.state).hosts.push(host);
        if let Some(queue) = queue {
            lock(&branch.state).is_rank = ranks.is_some();
            self.end_arrival(&mut children, visit.client);
            children.branches.push(Arc::clone(branch));
            let later = children.orders.iter().filter(|&order| *order != PAUSE);
            later.for_each(|order| drop(branch.begin(Some(order.clone()))));
            let (hub, branch) = (Arc::clone(self), Arc::clone(branch));
            let work = move || branch.work(queue, &hub).unwrap_or_else(|| branch.hang_up());
            thread::Builder::new().spawn(work).ok()?;
        }
        let is_paused = children.orders.contains(&PAUSE);
        let directory = self.place.directory.as_ref().map(|directory| directory.offer());
        Some(Welcome { host, directory, is_paused, is_first })
    }

    pub(super) fn branches(&self) -> Vec<Arc<Branch>> {
        lock(&self.children).branches.clone()
    }

    pub(super) fn has_active_children(&self) -> bool {
        self.branches().iter().any(|branch| branch.is_active())
    }

    /// See [`Task`].
    pub(super) fn begin_everywhere(&self, order: Option<&Request>) -> Begun {
        let mut children = lock(&self.children);
        order.inspect(|order| children.note(order));
        // One that comes back needs the orders that it has missed.
        let branches = children.branches.iter().filter(|it| order.is_some() || it.is_active());
        branches.map(|branch| (Arc::clone(branch), branch.begin(order.cloned()))).collect()
    }

    pub fn budget_share(&self) -> Option<u64> {
        let children = lock(&self.children);
        let shares = if self.place.uplink.is_some() { 1 } else { children.collectors + 1 };
        Some((children.budget? / u64::from(shares)).max(MIN_BUDGET_BYTES))
    }

    pub fn add(&self, news: Profile) {
        lock(&self.board).take_in(news);
    }

    pub fn tell(&self, notice: Notice) {
        self.own.tell(notice);
    }

    /// `None` without a trace.
    pub fn copy(&self, changes: &[FileChange]) -> Option<io::Result<()>> {
        let directory = self.place.directory.as_ref()?;
        Some(changes.iter().try_for_each(|change| change.apply(&directory.path)))
    }

    pub(super) fn keep_watch(self: &Arc<Self>) {
        let hub = Arc::clone(self);
        let watch = move || {
            let mut budget = None;
            loop {
                thread::sleep(WATCH_PERIOD);
                hub.mark_lost();
                hub.close_if_idle();
                if hub.own.is_finished() {
                    lock(&hub.children).strangers.iter().for_each(|(_, it)| it.hang_up());
                }
                if hub.budget_share() != budget {
                    budget = hub.budget_share();
                    budget.inspect(|&bytes| hub.own.set_budget(bytes));
                }
            }
        };
        self.keeping_watch.call_once(|| drop(thread::Builder::new().spawn(watch)));
    }

    fn mark_lost(&self) {
        for branch in self.branches() {
            let is_lost = branch.is_lost();
            let mut state = lock(&branch.state);
            if std::mem::replace(&mut state.is_shown_as_lost, is_lost) != is_lost {
                let mut board = lock(&self.board);
                let known =
                    |id| Some((id, Host { is_lost, ..board.whole_run().hosts.get(&id)?.clone() }));
                let hosts = state.hosts.iter().copied().filter_map(known).collect();
                board.add(&Profile { hosts, ..Profile::default() });
            }
            // Its link would keep this collector for ever.
            if is_lost && self.own.is_finished() {
                branch.hang_up();
            }
        }
    }

    /// Ends the run of a hub that has no program, once its children have ended.
    pub(super) fn close_if_idle(&self) -> Option<()> {
        let patience = self.place.patience?;
        let mut children = lock(&self.children);
        if children.arriving > 0 || children.branches.iter().any(|branch| branch.is_active()) {
            children.last_active = Instant::now();
            return None;
        }
        let patience = if children.branches.is_empty() { START_PATIENCE } else { patience };
        let has_all = children.ranks >= children.expected_ranks;
        if children.is_closed || !has_all && children.last_active.elapsed() < patience {
            return None;
        }
        children.is_closed = true;
        let endings = children.branches.iter().map(|branch| lock(&branch.state).ending);
        let mut failures =
            endings.map(|it| it.unwrap_or(Ending::Unseen)).filter(|&it| it != Ending::Exited(0));
        let ending = failures.next().unwrap_or(Ending::Exited(0));
        self.own.answer(0, Request::ProgramEnded(ending, None));
        self.own.answer(0, Request::Control(Control::Detach)).map(drop)
    }
}
