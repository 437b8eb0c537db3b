//! The thread that reads debug data, so that a huge program does not hold up the reading of events.
//!
//! A region is first defined without its source, and once more in a later summary with it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Profile, Region};

/// How much work the end of a run waits for, and for how long on a busy machine or a slow disk.
const LAST_WORK: Duration = Duration::from_millis(40);
const LAST_WAIT: Duration = Duration::from_secs(1);
/// Questions come in thousands, and waking the thread for each would cost more than its answer. So
/// it lets them gather for this long before it falls asleep.
const GATHERING: Duration = Duration::from_millis(1);

type Question = (RegionId, Box<dyn FnOnce() -> Option<Region> + Send>);

#[derive(Default)]
struct Papers {
    questions: VecDeque<Question>,
    answers: Vec<(RegionId, Region)>,
    outstanding: usize,
    is_asleep: bool,
}

#[derive(Default)]
struct Desk {
    papers: Mutex<Papers>,
    has_work: Condvar,
    is_clear: Condvar,
}

impl Desk {
    fn papers(&self) -> MutexGuard<'_, Papers> {
        self.papers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        loop {
            for (id, define) in self.take_questions() {
                let region = define();
                let mut papers = self.papers();
                papers.answers.extend(region.map(|region| (id, region)));
                papers.outstanding -= 1;
            }
            self.is_clear.notify_all();
        }
    }

    fn take_questions(&self) -> VecDeque<Question> {
        let is_idle = |papers: &mut Papers| papers.questions.is_empty();
        let gathered = self.has_work.wait_timeout_while(self.papers(), GATHERING, is_idle);
        let mut papers = gathered.unwrap_or_else(PoisonError::into_inner).0;
        papers.is_asleep = true;
        papers = self.has_work.wait_while(papers, is_idle).unwrap_or_else(PoisonError::into_inner);
        papers.is_asleep = false;
        std::mem::take(&mut papers.questions)
    }
}

/// `None` without the thread. Regions then only lack their lines.
#[derive(Clone)]
pub struct Locator(Option<Arc<Desk>>);

impl Locator {
    pub fn start() -> Self {
        let desk = Arc::<Desk>::default();
        let served = Arc::clone(&desk);
        Self(std::thread::Builder::new().spawn(move || served.serve()).ok().map(|_| desk))
    }

    /// What `define` returns replaces the region's definition. It may take its time.
    pub fn redefine(&self, id: RegionId, define: impl FnOnce() -> Option<Region> + Send + 'static) {
        let Some(desk) = &self.0 else { return };
        let mut papers = desk.papers();
        papers.questions.push_back((id, Box::new(define)));
        papers.outstanding += 1;
        if std::mem::take(&mut papers.is_asleep) {
            desk.has_work.notify_one();
        }
    }

    pub fn move_answers(&self, to: &mut Profile) {
        to.regions.extend(self.0.iter().flat_map(|it| std::mem::take(&mut it.papers().answers)));
    }

    /// Gives the open questions a moment, before the last summary.
    pub fn wait_briefly(&self) {
        let Some(desk) = &self.0 else { return };
        desk.has_work.notify_one();
        let work =
            || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let (work_limit, started) = (work() + LAST_WORK, Instant::now());
        let mut papers = desk.papers();
        while papers.outstanding > 0 && work() < work_limit && started.elapsed() < LAST_WAIT {
            let waited = desk.is_clear.wait_timeout(papers, LAST_WORK / 8);
            papers = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
