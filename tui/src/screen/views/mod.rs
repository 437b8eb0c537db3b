//! The views behind the tabs, and the pages that open over them.

mod breakdown;
mod call_tree;
mod counters;
mod detail;
mod flame;
mod gpu;
mod help;
mod histogram;
mod loops;
mod menu;
mod mpi;
mod output;
mod regions;
mod source;
mod threads;
mod timeline;
mod usage;

use std::time::{Duration, Instant};

use ratatui::layout::{Rect, Size};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Scope, Span, Tree};

pub use self::detail::Detail;
pub use self::help::Help;
pub use self::menu::Menu;
use super::app::Role;
use super::canvas::Canvas;
use super::keys::{Action, Place};
use super::model::Model;

pub const TABS: [&str; 8] =
    ["Regions", "Tree", "Timeline", "Threads", "Counters", "GPU", "MPI", "Output"];
pub const OUTPUT_TAB: usize = 7;

const SORT_PERIOD: Duration = Duration::from_secs(1);
const STILL_AFTER_KEY: Duration = Duration::from_secs(2);

/// What a view shows, apart from its own state.
pub struct Scene<'a> {
    pub model: &'a Model,
    pub role: Role,
    /// In lower case.
    pub search: &'a str,
    pub now: Instant,
    pub last_key: Option<Instant>,
    pub is_typing: bool,
}

impl Scene<'_> {
    pub fn matches(&self, region: RegionId) -> bool {
        let spellings = &self.model.figures.spellings;
        self.search.is_empty() || spellings.matches(spellings.place(region), self.search)
    }

    pub fn is_over(&self) -> bool {
        self.role == Role::Replay || self.model.is_finished()
    }

    pub fn tree(&self) -> &Tree {
        &self.model.figures.tree
    }

    /// Rows change places once a second, and not while the user is moving among them.
    fn may_sort_again(&self, sorted: Option<Instant>) -> bool {
        let is_past = |since: Option<Instant>, time| since.is_none_or(|at| self.now - at >= time);
        self.model.is_finished()
            || is_past(sorted, SORT_PERIOD) && is_past(self.last_key, STILL_AFTER_KEY)
    }
}

/// Where a view sends the user.
#[derive(Clone, Copy, PartialEq)]
pub enum Jump {
    Region(RegionId),
    Scope(Scope),
    Range(Span),
}

pub trait View {
    fn place(&self) -> Place;

    /// Catches up with the scene. It runs before each of the other methods, but for an action that sorts,
    /// so it should be quick when nothing has changed.
    fn refresh(&mut self, _scene: &Scene) {}

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene);

    fn act(&mut self, _action: Action, _scene: &Scene) -> Option<Jump> {
        None
    }

    /// The region that is selected.
    fn region(&self, _scene: &Scene) -> Option<RegionId> {
        None
    }
}

/// The state of the scene that a view has caught up with.
#[derive(Default)]
struct Seen {
    version: u64,
    search: String,
}

impl Seen {
    fn has_new_figures(&mut self, scene: &Scene) -> bool {
        std::mem::replace(&mut self.version, scene.model.version) != scene.model.version
    }

    fn has_new_search(&mut self, scene: &Scene) -> bool {
        std::mem::replace(&mut self.search, scene.search.into()) != scene.search
    }
}

pub struct Views {
    tab: usize,
    shows_flame: bool,
    regions: regions::Regions,
    call_tree: call_tree::CallTree,
    flame: flame::Flame,
    pub timeline: timeline::Timeline,
    threads: threads::Threads,
    counters: counters::Counters,
    gpu: gpu::Gpu,
    mpi: mpi::Mpi,
    pub output: output::Output,
    /// The last one is on top.
    pages: Vec<Box<dyn View>>,
}

/// The view on top, by `&` or by `&mut`.
macro_rules! on_top {
    ($views:ident, $last:ident, $($borrow:tt)+) => {
        match ($views.pages.$last(), $views.tab) {
            (Some(page), _) => $($borrow)+ **page,
            (_, 0) => $($borrow)+ $views.regions,
            (_, 1) if $views.shows_flame => $($borrow)+ $views.flame,
            (_, 1) => $($borrow)+ $views.call_tree,
            (_, 2) => $($borrow)+ $views.timeline,
            (_, 3) => $($borrow)+ $views.threads,
            (_, 4) => $($borrow)+ $views.counters,
            (_, OUTPUT_TAB) => $($borrow)+ $views.output,
            (_, 6) => $($borrow)+ $views.mpi,
            _ => $($borrow)+ $views.gpu,
        }
    };
}

impl Views {
    pub fn new(output_size: Size) -> Self {
        Self {
            tab: 0,
            shows_flame: false,
            regions: Default::default(),
            call_tree: Default::default(),
            flame: Default::default(),
            timeline: Default::default(),
            threads: Default::default(),
            counters: Default::default(),
            gpu: Default::default(),
            mpi: Default::default(),
            output: output::Output::new(output_size),
            pages: Vec::new(),
        }
    }

    pub fn current(&mut self, scene: &Scene) -> &mut dyn View {
        let view: &mut dyn View = on_top!(self, last_mut, &mut);
        view.refresh(scene);
        view
    }

    pub fn act(&mut self, action: Action, scene: &Scene) -> Option<Jump> {
        let view: &mut dyn View = on_top!(self, last_mut, &mut);
        // Of several orders that are asked for within a frame, only the last has to be made.
        if !matches!(
            action,
            Action::SortLeft | Action::SortRight | Action::SortBy(_) | Action::Reverse
        ) {
            view.refresh(scene);
        }
        view.act(action, scene)
    }

    pub fn place(&self) -> Place {
        let view: &dyn View = on_top!(self, last, &);
        view.place()
    }

    pub fn tab(&self) -> usize {
        self.tab
    }

    pub fn has_overview(&self) -> bool {
        matches!(self.place(), Place::Regions | Place::Tree | Place::Flame | Place::Threads)
    }

    pub fn has_unseen_output(&self) -> bool {
        self.output.has_news
    }

    pub fn show(&mut self, tab: usize) {
        self.tab = tab;
        self.pages.clear();
    }

    pub fn toggle_flame(&mut self) {
        self.shows_flame = !self.shows_flame;
    }

    /// A menu or the help gives way to the next page, so that Esc does not come back to it.
    pub fn open(&mut self, page: impl View + 'static) {
        self.pages.pop_if(|page| page.place() != Place::Detail);
        self.pages.push(Box::new(page));
    }

    /// False if there was none.
    pub fn close_page(&mut self) -> bool {
        self.pages.pop().is_some()
    }
}
