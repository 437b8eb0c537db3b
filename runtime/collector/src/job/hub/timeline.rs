//! Has each lane of a timeline drawn by the collector that writes it.

use std::time::{Duration, Instant};

use vtop_shared::job::{Down, Reply};
use vtop_shared::protocol::{Request, Response};
use vtop_shared::timeline::{Lane, Query, Window};
use vtop_shared::trace::Trace;

use super::Hub;
use crate::inbox::ClientId;
use crate::job::{host, lock};

const PATIENCE: Duration = Duration::from_secs(5);

impl Hub {
    pub(super) fn timeline(&self, client: ClientId, query: Query) -> Option<Response> {
        let mut rest = query.threads.clone();
        let mut part = |hosts: &[_]| {
            let threads = rest.extract_if(.., |(thread, _)| hosts.contains(&thread.image.host));
            let threads: Vec<_> = threads.collect();
            (!threads.is_empty()).then(|| Request::Timeline(Query { threads, ..query.clone() }))
        };
        let branches = self.branches();
        let asked: Vec<_> = (branches.iter().filter(|branch| branch.is_active()))
            .filter_map(|branch| {
                let request = part(&lock(&branch.state).hosts)?;
                Some((branch, branch.link.send(Down::Ask(request))))
            })
            .collect();
        let own = part(&[host()]).and_then(|request| self.own.answer(client, request));
        let mut drawn =
            self.stored_lanes(&Query { threads: rest, ..query.clone() }).unwrap_or_default();
        let deadline = Instant::now() + PATIENCE;
        let replies = asked.iter().filter_map(|(branch, reply)| branch.wait(reply, deadline));
        for reply in replies.chain(own.map(Reply::Response)) {
            if let Reply::Response(Response::Timeline(window)) = reply {
                drawn.extend(window.lanes);
            }
        }
        let lanes = query.threads.iter().map(|&(thread, _)| {
            let found = drawn.iter().position(|lane| lane.thread == thread);
            found.map_or(Lane { thread, ..Lane::default() }, |at| drawn.swap_remove(at))
        });
        Some(Response::Timeline(Window { lanes: lanes.collect() }))
    }

    /// Of collectors that have ended or are lost.
    fn stored_lanes(&self, query: &Query) -> Option<Vec<Lane>> {
        let directory = self.place.directory.as_ref().filter(|_| !query.threads.is_empty())?;
        let mut trace = lock(&self.trace);
        if trace.as_mut().is_none_or(|trace| trace.refresh().is_err()) {
            *trace = Trace::open(&directory.path).ok();
        }
        Some(trace.as_mut()?.timeline(query).lanes)
    }
}
