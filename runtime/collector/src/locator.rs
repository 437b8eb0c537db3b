//! The thread that reads debug data, so that a huge program does not hold up the reading of events.
//!
//! A region is first defined without its source, and once more in a later summary with it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Profile, Region};

/// How much work the end of a run waits for, and for how long on a busy machine or a slow disk.
const LAST_WORK: Duration = Duration::from_millis(40);
const LAST_WAIT: Duration = Duration::from_secs(1);

type Question = (RegionId, Box<dyn FnOnce() -> Option<Region> + Send>);

#[derive(Default)]
struct Answers {
    regions: Vec<(RegionId, Region)>,
    outstanding: usize,
}

#[derive(Default)]
struct Desk {
    answers: Mutex<Answers>,
    is_clear: Condvar,
}

impl Desk {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, questions: mpsc::Receiver<Question>) {
        for (id, define) in questions {
            let region = define();
            let mut answers = self.answers();
            answers.regions.extend(region.map(|region| (id, region)));
            answers.outstanding -= 1;
            if answers.outstanding == 0 {
                self.is_clear.notify_all();
            }
        }
    }
}

#[derive(Clone)]
pub struct Locator {
    questions: mpsc::Sender<Question>,
    desk: Arc<Desk>,
}

impl Locator {
    pub fn start() -> Self {
        let ((questions, queue), desk) = (mpsc::channel(), Arc::<Desk>::default());
        let locator = Self { questions, desk: Arc::clone(&desk) };
        // Without the thread, regions only lack their lines.
        let _ = std::thread::Builder::new().spawn(move || desk.serve(queue));
        locator
    }

    /// What `define` returns replaces the region's definition. It may take its time.
    pub fn redefine(&self, id: RegionId, define: impl FnOnce() -> Option<Region> + Send + 'static) {
        let mut answers = self.desk.answers();
        answers.outstanding += usize::from(self.questions.send((id, Box::new(define))).is_ok());
    }

    pub fn move_answers(&self, to: &mut Profile) {
        to.regions.extend(std::mem::take(&mut self.desk.answers().regions));
    }

    /// Gives the open questions a moment, before the last summary.
    pub fn wait_briefly(&self) {
        let work =
            || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let (work_limit, started) = (work() + LAST_WORK, Instant::now());
        let mut answers = self.desk.answers();
        while answers.outstanding > 0 && work() < work_limit && started.elapsed() < LAST_WAIT {
            let waited = self.desk.is_clear.wait_timeout(answers, LAST_WORK / 8);
            answers = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
