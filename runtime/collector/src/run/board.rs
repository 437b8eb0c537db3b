//! The sums of the summaries so far, as clients ask for them.

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{CounterId, Profile};
use vtop_shared::protocol::Update;
use vtop_shared::trace::LIVE_ENDED_THREADS;

use crate::inbox::ClientId;

#[derive(Default)]
pub struct Board {
    whole_run: Profile,
    /// `None` until the first reset.
    since_reset: Option<Profile>,
    /// What each client has not been sent, or `None` if it needs everything.
    clients: FxHashMap<ClientId, Option<Profile>>,
}

impl Board {
    pub fn add(&mut self, summary: &Profile) {
        let unsent = self.clients.values_mut().flatten();
        for profile in unsent.chain(&mut self.since_reset).chain([&mut self.whole_run]) {
            profile.merge(summary);
            profile.fold_ended(LIVE_ENDED_THREADS);
        }
    }

    /// The same for a large one. A lone client, which is the rule, gets its threads without a copy.
    pub fn take_in(&mut self, summary: Profile) {
        let first = self.clients.iter_mut().find_map(|(&id, unsent)| Some((id, unsent.take()?)));
        self.add(&summary);
        let Some((client, mut unsent)) = first else { return };
        unsent.absorb(summary);
        unsent.fold_ended(LIVE_ENDED_THREADS);
        self.clients.insert(client, Some(unsent));
    }

    pub fn whole_run(&self) -> &Profile {
        &self.whole_run
    }

    pub fn since_reset(&self) -> &Profile {
        self.since_reset.as_ref().unwrap_or(&self.whole_run)
    }

    /// Forgets the figures of one region, or of all.
    pub fn reset(&mut self, region: Option<RegionId>) {
        let profile = self.since_reset.get_or_insert_with(|| self.whole_run.clone());
        match region {
            Some(region) => profile.threads.values_mut().for_each(|thread| {
                thread.regions.remove(&region);
                thread.callers.retain(|&(_, callee), _| callee != region);
            }),
            None => profile.reset(),
        }
        self.clients.values_mut().for_each(|unsent| *unsent = None);
    }

    pub fn reset_counter(&mut self, counter: CounterId) {
        let profile = self.since_reset.get_or_insert_with(|| self.whole_run.clone());
        profile.counters.levels.remove(&counter);
        for thread in profile.threads.values_mut() {
            thread.counters.totals.remove(&counter);
            thread.counters.regions.retain(|&(_, other), _| other != counter);
        }
        self.clients.values_mut().for_each(|unsent| *unsent = None);
    }

    pub fn update(&mut self, client: ClientId) -> Update {
        match self.clients.insert(client, Some(Profile::default())).flatten() {
            Some(unsent) => Update::Merge(unsent),
            None => Update::Replace(self.since_reset().clone()),
        }
    }

    pub fn join(&mut self, client: ClientId) {
        self.clients.insert(client, None);
    }

    pub fn leave(&mut self, client: ClientId) {
        self.clients.remove(&client);
    }

    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }
}
