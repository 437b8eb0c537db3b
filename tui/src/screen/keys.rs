//! The one table of keys, which feeds dispatch, the footer and the help.

use crossterm::event::KeyCode::{self, Char};
use crossterm::event::{KeyEvent, KeyModifiers};

use self::Key::{Control, Plain};
use self::Place::*;

/// What has the keyboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Regions,
    Tree,
    Flame,
    Timeline,
    Threads,
    Counters,
    Mpi,
    Gpu,
    Output,
    Detail,
    /// A list to pick from, over a view.
    Menu,
    Help,
    Searching,
    Typing,
    Quitting,
    Picker,
}

impl Place {
    pub fn has_search(self) -> bool {
        bindings(self).any(|binding| binding.action() == Action::Search)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Counts from 0.
    Tab(usize),
    ToggleTracing,
    Reset,
    Freeze,
    ShowHelp,
    ShowFindings,
    Quit,
    Kill,
    LeaveRunning,
    Suspend,
    Redraw,
    ToggleMouse,
    Move(Move),
    Left,
    Right,
    Select(usize),
    NextPane,
    Open,
    Back,
    Search,
    Next,
    Previous,
    RangeStart,
    RangeEnd,
    Edit,
    PickScope,
    ToggleWindow,
    SortLeft,
    SortRight,
    SortBy(usize),
    Reverse,
    ToggleFlame,
    NextMeasure,
    ResetRegion,
    Mute,
    TraceFully,
    ZoomIn,
    ZoomOut,
    WholeRun,
    Fit,
    /// By this many cells, later in time if positive.
    Pan(i32),
    /// A click on a cell of the timeline.
    Point {
        row: usize,
        column: u16,
    },
    Live,
    Type,
    SendStopKey,
}

impl Action {
    pub fn needs_a_live_program(self) -> bool {
        use Action::*;
        matches!(self, ToggleTracing | Reset | Freeze | Mute | TraceFully | Type | Live)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Move {
    /// The caller keeps the result within its list.
    pub fn apply(self, index: usize, page: usize) -> usize {
        match self {
            Self::Up => index.saturating_sub(1),
            Self::Down => index.saturating_add(1),
            Self::PageUp => index.saturating_sub(page),
            Self::PageDown => index.saturating_add(page),
            Self::First => 0,
            Self::Last => usize::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Plain(KeyCode),
    Control(char),
}

pub struct Binding {
    places: &'static [Place],
    keys: &'static [(Key, Action)],
    pub label: &'static str,
    /// For the footer, which leaves out the keys that have none.
    pub hint: &'static str,
    pub help: &'static str,
}

impl Binding {
    /// What a click on its hint does.
    pub fn action(&self) -> Action {
        self.keys[0].1
    }
}

const VIEWS: &[Place] =
    &[Regions, Tree, Flame, Timeline, Threads, Counters, Gpu, Mpi, Output, Detail, Menu, Help];
const SCREENS: &[Place] = &[
    Regions, Tree, Flame, Timeline, Threads, Counters, Gpu, Mpi, Output, Detail, Menu, Help, Picker,
];
const LISTS: &[Place] = &[
    Regions, Tree, Flame, Timeline, Threads, Counters, Gpu, Mpi, Output, Detail, Menu, Help,
    Searching, Picker,
];
const OF_FIGURES: &[Place] = &[Regions, Tree, Flame, Threads, Counters, Gpu, Mpi, Detail];
const ON_A_REGION: &[Place] = &[Regions, Tree, Flame, Timeline, Gpu, Detail];
/// crossterm reports Ctrl-] as Ctrl-5, since terminals send one byte for both.
const STOP_KEY: Key = Control('5');
const PAN_CELLS: i32 = 25;

macro_rules! bindings {
    ($($places:expr, $label:literal, $hint:literal, $help:literal:
        $($key:expr => $action:expr),+;)+) => {
        &[$(Binding {
            places: $places,
            keys: &[$(($key, $action)),+],
            label: $label,
            hint: $hint,
            help: $help,
        }),+]
    };
}

const fn letter(character: char) -> Key {
    Plain(Char(character))
}

/// The first match wins, and the footer and the help keep this order.
const BINDINGS: &[Binding] = bindings! {
    &[Typing], "Ctrl-]", "stop typing", "": STOP_KEY => Action::Back;
    &[Quitting], "y", "kill", "": letter('y') => Action::Kill;
    &[Quitting], "n", "leave running", "":
        letter('n') => Action::LeaveRunning, Plain(KeyCode::Enter) => Action::LeaveRunning;
    &[Quitting], "Esc", "stay", "": Plain(KeyCode::Esc) => Action::Back;
    &[Searching], "Enter", "keep", "": Plain(KeyCode::Enter) => Action::Open;
    &[Searching], "Esc", "clear", "":
        Plain(KeyCode::Esc) => Action::Back, Control('c') => Action::Back;
    &[Picker], "Enter", "attach", "": Plain(KeyCode::Enter) => Action::Open;
    &[Picker], "/", "search", "": letter('/') => Action::Search;

    &[Timeline], "+ -", "zoom", "Zoom in and out around the cursor":
        letter('+') => Action::ZoomIn, letter('-') => Action::ZoomOut;
    &[Timeline], "h l", "move", "Move the cursor (or Left, Right)":
        letter('h') => Action::Left, letter('l') => Action::Right,
        Plain(KeyCode::Left) => Action::Left, Plain(KeyCode::Right) => Action::Right;
    &[Timeline], "H L", "", "Pan in larger steps":
        letter('H') => Action::Pan(-PAN_CELLS), letter('L') => Action::Pan(PAN_CELLS);
    &[Timeline], "z", "fit call", "Zoom to the call at the cursor": letter('z') => Action::Fit;
    &[Timeline], "[ ]", "range", "Mark a range for all views; Esc clears it":
        letter('[') => Action::RangeStart, letter(']') => Action::RangeEnd;
    &[Timeline], "n N", "", "Next and previous point, or match of a search":
        letter('n') => Action::Next, letter('N') => Action::Previous;
    &[Timeline], "=", "whole run", "Show the whole run": letter('=') => Action::WholeRun;
    &[Timeline], "End", "live", "Follow the present again": Plain(KeyCode::End) => Action::Live;
    &[Timeline], "Enter", "open", "Fold or open a lane; on a call, its detail":
        Plain(KeyCode::Enter) => Action::Open;
    &[Tree], "v", "flame graph", "Show the flame graph": letter('v') => Action::ToggleFlame;
    &[Tree], "h l", "fold", "Fold and unfold (or Left, Right)":
        letter('h') => Action::Left, letter('l') => Action::Right,
        Plain(KeyCode::Left) => Action::Left, Plain(KeyCode::Right) => Action::Right;
    &[Flame], "v", "tree", "Show the call tree": letter('v') => Action::ToggleFlame;
    &[Flame], "z", "zoom", "Widen the frame; Esc undoes it": letter('z') => Action::Fit;
    &[Flame], "h l", "", "Previous and next frame (or Left, Right)":
        letter('h') => Action::Left, letter('l') => Action::Right,
        Plain(KeyCode::Left) => Action::Left, Plain(KeyCode::Right) => Action::Right;
    &[Threads], "Enter", "open", "Show this thread's regions, or this region":
        Plain(KeyCode::Enter) => Action::Open;
    &[Threads], "Tab", "waits", "Threads or waits": Plain(KeyCode::Tab) => Action::NextPane;
    &[Counters], "Tab", "regions", "Counters or regions": Plain(KeyCode::Tab) => Action::NextPane;
    &[Counters], "Enter", "", "Show the region in detail": Plain(KeyCode::Enter) => Action::Open;
    &[Mpi], "v", "measure", "Bytes, messages or one-sided bytes": letter('v') => Action::NextMeasure;
    &[Mpi], "h l", "move", "Previous and next receiver (or Left, Right)":
        letter('h') => Action::Left, letter('l') => Action::Right,
        Plain(KeyCode::Left) => Action::Left, Plain(KeyCode::Right) => Action::Right;
    &[Mpi], "Tab", "regions", "Matrix or regions": Plain(KeyCode::Tab) => Action::NextPane;
    &[Mpi], "Enter", "open", "Show the sender's regions, or this region":
        Plain(KeyCode::Enter) => Action::Open;
    &[Output], "i", "type", "Type into the program; Ctrl-] stops": letter('i') => Action::Type;
    &[Output], "Ctrl-]", "", "Send Ctrl-] itself": STOP_KEY => Action::SendStopKey;
    &[Detail, Menu, Help], "Esc", "back", "Go back": Plain(KeyCode::Esc) => Action::Back;
    &[Detail], "Tab", "pane", "Callers or callees": Plain(KeyCode::Tab) => Action::NextPane;
    &[Detail, Menu], "Enter", "go there", "Go to what is selected":
        Plain(KeyCode::Enter) => Action::Open;
    &[Detail], "e", "edit", "": letter('e') => Action::Edit;
    &[Detail], "m", "mute", "": letter('m') => Action::Mute;
    &[Detail], "t", "trace fully", "": letter('t') => Action::TraceFully;

    &[Regions, Tree, Flame, Threads, Counters, Gpu, Mpi, Output], "Space", "trace off", "":
        letter(' ') => Action::ToggleTracing;
    &[Regions, Threads, Counters, Gpu], "r", "reset", "": letter('r') => Action::Reset;
    &[Regions, Threads, Counters, Output], "f", "freeze", "": letter('f') => Action::Freeze;
    &[Regions, Tree, Flame, Gpu], "/", "search", "": letter('/') => Action::Search;
    &[Regions, Tree, Flame, Gpu], "Enter", "detail", "Show the region in detail":
        Plain(KeyCode::Enter) => Action::Open;
    &[Regions, Tree, Flame, Threads, Counters], "p", "scope", "": letter('p') => Action::PickScope;
    &[Regions, Threads, Gpu], "< >", "sort", "Sort by the previous or next column":
        letter('>') => Action::SortRight, letter('<') => Action::SortLeft;
    &[Regions, Threads, Gpu], "s", "", "Reverse the order": letter('s') => Action::Reverse;

    VIEWS, "Space", "", "Turn tracing off or on in the program":
        letter(' ') => Action::ToggleTracing;
    VIEWS, "r", "", "Reset the figures; the trace keeps all": letter('r') => Action::Reset;
    VIEWS, "f", "", "Freeze the display; tracing goes on": letter('f') => Action::Freeze;
    &[Regions, Tree, Flame, Timeline, Gpu], "/", "", "Search; n N go through matches; Esc clears":
        letter('/') => Action::Search;
    &[Regions, Tree, Flame, Timeline, Threads, Counters, Gpu, Detail], "p", "", "Pick one process, rank or thread":
        letter('p') => Action::PickScope;
    &[Regions, Tree, Flame], "n N", "", "":
        letter('n') => Action::Next, letter('N') => Action::Previous;
    OF_FIGURES, "w", "", "Since the reset, or the last 5 s": letter('w') => Action::ToggleWindow;
    &[Timeline], "w", "", "": letter('w') => Action::ToggleWindow;
    ON_A_REGION, "e", "", "Open its source in $EDITOR": letter('e') => Action::Edit;
    ON_A_REGION, "x", "", "Reset this region alone": letter('x') => Action::ResetRegion;
    ON_A_REGION, "m", "", "Mute it: count it, but do not time it": letter('m') => Action::Mute;
    ON_A_REGION, "t", "", "Trace it fully: time every call": letter('t') => Action::TraceFully;
    VIEWS, "1-8", "", "Switch views":
        letter('1') => Action::Tab(0), letter('2') => Action::Tab(1),
        letter('3') => Action::Tab(2), letter('4') => Action::Tab(3),
        letter('5') => Action::Tab(4), letter('6') => Action::Tab(5),
        letter('7') => Action::Tab(6), letter('8') => Action::Tab(7);
    VIEWS, "!", "", "List the findings and notices": letter('!') => Action::ShowFindings;
    LISTS, "j k", "", "Down and up (or arrows, PgUp, PgDn, Home, End)":
        Plain(KeyCode::Down) => Action::Move(Move::Down),
        Plain(KeyCode::Up) => Action::Move(Move::Up),
        letter('j') => Action::Move(Move::Down), letter('k') => Action::Move(Move::Up),
        Plain(KeyCode::PageDown) => Action::Move(Move::PageDown),
        Plain(KeyCode::PageUp) => Action::Move(Move::PageUp),
        Plain(KeyCode::Home) => Action::Move(Move::First),
        Plain(KeyCode::End) => Action::Move(Move::Last);
    SCREENS, "Esc", "", "": Plain(KeyCode::Esc) => Action::Back;
    VIEWS, "M", "", "Free the mouse for copying, or take it": letter('M') => Action::ToggleMouse;
    SCREENS, "Ctrl-L", "", "": Control('l') => Action::Redraw;
    SCREENS, "Ctrl-Z", "", "Suspend vtop, not the program; Ctrl-L redraws": Control('z') => Action::Suspend;
    VIEWS, "?", "help", "": letter('?') => Action::ShowHelp;
    SCREENS, "q", "quit", "Quit (or Ctrl-C)": letter('q') => Action::Quit, Control('c') => Action::Quit;
};

pub fn bindings(place: Place) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(move |binding| binding.places.contains(&place))
}

pub fn action(place: Place, event: KeyEvent) -> Option<Action> {
    let pressed = match event.code {
        Char(character) if event.modifiers == KeyModifiers::CONTROL => Control(character),
        _ if event.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => return None,
        // In a search, letters are text.
        Char(_) if place == Searching => return None,
        code => Plain(code),
    };
    let mut keys = bindings(place).flat_map(|binding| binding.keys);
    keys.find(|(key, _)| *key == pressed).map(|&(_, action)| action)
}

/// Edits a line of search text. False if the key is not for that.
pub fn edit(line: &mut String, event: KeyEvent) -> bool {
    match (event.code, event.modifiers.contains(KeyModifiers::CONTROL)) {
        (Char(character), false) => line.push(character),
        (KeyCode::Backspace, _) | (Char('h'), true) => drop(line.pop()),
        (Char('u'), true) => line.clear(),
        _ => return false,
    }
    true
}
