//! Copies of the timeline's blocks, for clients that record a stretch of the run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use vtop_shared::events::EventBlock;

use crate::inbox::ClientId;

/// A client that falls this far behind loses blocks, rather than hold up the program.
const MAX_WAITING_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Tap {
    blocks: Vec<EventBlock>,
    bytes: usize,
    lost_events: u64,
}

#[derive(Clone, Default)]
pub struct Taps(Arc<Mutex<FxHashMap<ClientId, Tap>>>);

impl Taps {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<ClientId, Tap>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn copy(&self, block: &EventBlock) {
        for tap in self.lock().values_mut() {
            tap.bytes += block.bytes() + size_of::<EventBlock>();
            match tap.bytes {
                ..=MAX_WAITING_BYTES => tap.blocks.push(block.clone()),
                _ => tap.lost_events += block.events().count() as u64,
            }
        }
    }

    /// The blocks since the client last asked, and the number of events that there was no room for.
    pub fn take(&self, client: ClientId) -> (Vec<EventBlock>, u64) {
        let tap = self.lock().insert(client, Tap::default()).unwrap_or_default();
        (tap.blocks, tap.lost_events)
    }

    pub fn close(&self, client: ClientId) {
        self.lock().remove(&client);
    }
}
