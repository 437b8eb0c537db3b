//! The thread that compresses and writes the trace, so that a slow disk does not hold up reading.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use vtop_shared::events::EventBlock;
use vtop_shared::profile::Profile;
use vtop_shared::timeline::{Query, Window};
use vtop_shared::trace::{Failure, Store};

use crate::taps::Taps;

/// When this many wait, so does the run, and under `--all` the program after it.
const MAX_WAITING_TASKS: usize = 64;

type Task = Box<dyn FnOnce(&mut Store) + Send>;

#[derive(Clone)]
pub struct Writer {
    pub taps: Taps,
    tasks: mpsc::SyncSender<Task>,
    failure: Arc<Mutex<Option<Failure>>>,
    is_finished: Arc<AtomicBool>,
}

impl Writer {
    pub fn start(directory: Option<&Path>, budget: Option<u64>) -> anyhow::Result<Self> {
        let mut store = Store::new(directory, crate::job::host(), budget)?;
        let (tasks, queue) = mpsc::sync_channel::<Task>(MAX_WAITING_TASKS);
        thread::Builder::new().spawn(move || queue.iter().for_each(|task| task(&mut store)))?;
        Ok(Self {
            taps: Taps::default(),
            tasks,
            failure: Arc::default(),
            is_finished: Arc::default(),
        })
    }

    fn tell(&self, task: impl FnOnce(&mut Store) + Send + 'static) {
        // It fails only if the thread has panicked, which has been reported.
        let _ = self.tasks.send(Box::new(task));
    }

    fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (sender, answer) = mpsc::channel();
        self.tell(move |store| drop(sender.send(task(store))));
        answer
    }

    pub fn add_block(&self, block: EventBlock) {
        self.taps.copy(&block);
        self.tell(|store| store.add_block(block));
    }

    pub fn add_summary(&self, summary: Arc<Profile>) {
        let kept = Arc::clone(&self.failure);
        self.tell(move |store| {
            store.add_summary(&summary);
            if let Some(mut failure) = store.take_failure() {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                failure.lost_events += kept.as_ref().map_or(0, |earlier| earlier.lost_events);
                *kept = Some(failure);
            }
        });
    }

    /// What the disk has refused, up to the last summary that was written.
    pub fn take_failure(&self) -> Option<Failure> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Returns when everything so far has been written.
    pub fn flush(&self) {
        let _ = self.ask(|_| ()).recv();
    }

    /// Closes the trace. The answer is what the disk has refused since the last summary.
    pub fn finish(&self, last: Arc<Profile>) -> mpsc::Receiver<Option<Failure>> {
        self.is_finished.store(true, Relaxed);
        self.ask(move |store| {
            store.add_summary(&last);
            store.finish();
            store.take_failure()
        })
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    pub fn set_budget(&self, bytes: u64) {
        self.tell(move |store| store.set_budget(bytes));
    }

    pub fn timeline(&self, query: Query) -> Window {
        self.ask(move |store| store.timeline(&query)).recv().unwrap_or_default()
    }
}
