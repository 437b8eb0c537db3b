//! The screen on a scripted run: what it shows, and what its keys do.

mod gpu;
mod mpi;
mod script;
mod timeline;

use crossterm::event::{Event, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ratatui::layout::Size;
use ratatui::style::Color;
use rustix::process::Signal;
use vtop_shared::profile::usage::FileUse;
use vtop_shared::profile::{Ending, Notice, Profile, Scope, Source, Span, Timing};
use vtop_shared::protocol::{Control, Update};

use self::script::*;
use super::Outcome;
use super::app::{Effect, Role};
use super::digest::{Digest, Job};
use super::inbox::Message;
use super::link::{Answer, Question};
use crate::findings::findings;

/// Each step presses keys and adds the screen to the snapshot.
fn tour(mut screen: Screen, steps: &[&str]) -> String {
    let frames: Vec<_> = steps.iter().map(|keys| screen.press(keys).text()).collect();
    frames.join("\n\n\n")
}

fn usual() -> Screen {
    Screen::new(MONOCHROME_ASCII, 80, 24)
}

fn control(control: Control) -> Effect {
    Effect::Ask(Question::Control(control))
}

fn mouse(kind: MouseEventKind, column: u16, row: u16) -> Message {
    Message::Input(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
}

#[test]
fn views_at_80x24() {
    insta::assert_snapshot!(tour(
        usual(),
        &["1", "\r", "2", "v", "3jjhhhhhh", "4", "5", "7", "8", "1?", "!", "1p"]
    ));
}

#[test]
fn views_at_60x16() {
    let screen = Screen::new(MONOCHROME_ASCII, 60, 16);
    insta::assert_snapshot!(tour(
        screen,
        &["1", "\r", "2", "v", "3", "4", "5", "6", "7", "8", "q"]
    ));
}

#[test]
fn views_at_200x60() {
    insta::assert_snapshot!(tour(
        Screen::new(RICH, 200, 60),
        &["1", "\r", "2", "v", "3", "4", "5", "7", "8"]
    ));
}

#[test]
fn counters_and_waits() {
    let wide = tour(Screen::new(MONOCHROME_ASCII, 130, 24), &["4j"]);
    let small = tour(Screen::new(MONOCHROME_ASCII, 60, 16), &["5j"]);
    let usual = tour(usual(), &["5jjj\tj", "\r", "4\t\r"]);
    insta::assert_snapshot!([wide, small, usual].join("\n\n\n"));
}

#[test]
fn the_counters_view_says_why_there_is_no_hardware() {
    let (mut screen, mut news) = (usual(), second(11));
    news.counters.no_hardware = Some("There is no PMU.".into());
    screen.update(Update::Merge(news));
    screen.press("5").line("There is no PMU. The counters below work.");
    screen.line("page-faults");
}

#[test]
fn a_tiny_terminal_states_what_it_needs_and_keys_go_on() {
    let mut screen = usual();
    screen.press("jj").size = Size::new(50, 5);
    screen.press("j ").line("The terminal is 50x5; vtop needs 60x16.");
    assert_eq!(screen.effects, [control(Control::Pause)]);
    screen.size = Size::new(80, 24);
    assert!(screen.press("1").line("cell_flux").starts_with('>'));
}

#[test]
fn the_selection_follows_its_region_and_rows_hold_still_after_a_key() {
    let mut screen = usual();
    screen.press("jj");
    let first_row = |screen: &Screen| screen.text().lines().nth(7).unwrap().to_owned();
    let mut news = second(11);
    add(&mut news, MAIN, &["main", "late"], 4, 90_000);
    screen.update(Update::Merge(news));
    assert!(first_row(&screen).contains("stencil_sweep"));
    screen.update(Update::Merge(second(12)));
    assert!(first_row(&screen).contains("late"));
    screen.line(">  pack_halo");
}

#[test]
fn search_filters_by_the_full_name_and_sorting_picks_a_column() {
    let mut screen = usual();
    screen.press("/STD::pair\r").line("1-1 of 1");
    screen.press("/x").line("No region matches \"std::pairx\"");
    screen.press("\x1b>>>").line(">  cell_flux");
    screen.press("s").line("^CALLS");
    assert!(screen.line(">  ").contains(" 1 "));
}

#[test]
fn freezing_holds_every_view_but_not_the_status() {
    let mut screen = usual();
    screen.press("f").update(Update::Merge(second(11)));
    screen.answer(Answer::Output { offset: 0, bytes: b"late words".into() });
    assert!(screen.line("FROZEN").ends_with("11.0s"));
    screen.line("4,000");
    assert!(!screen.press("8").text().contains("late words"));
    screen.press("f").line("late words");
    screen.press("1").line("4,400");
}

#[test]
fn the_window_can_be_the_last_five_seconds() {
    let mut screen = usual();
    screen.press("w").line("all threads, last 5 s");
    assert!(screen.line(">  stencil_sweep").contains("3.20s   32.0    4.40s   2,000"));
}

#[test]
fn a_scope_narrows_the_figures_and_the_findings() {
    let mut screen = usual();
    screen.press("pjj\r").line("thread worker-1 48214, whole run");
    screen.line("Waiting in pthread_mutex_lock, mostly under worker_loop, takes 50%.");
    assert!(!screen.text().contains("stencil_sweep"));
}

#[test]
fn quick_presses_alternate_before_the_collector_confirms() {
    let mut screen = usual();
    screen.press("   ").line("TRACING");
    assert_eq!(screen.effects, [Control::Pause, Control::Resume, Control::Pause].map(control));
    screen.answer(Answer::Controlled(Control::Pause));
    screen.line(" OFF ");
}

#[test]
fn a_muted_region_keeps_its_count_and_shows_no_time() {
    let mut screen = usual();
    let timing = |timing| Control::SetTiming(id("stencil_sweep"), timing);
    screen.press("m").answer(Answer::Controlled(timing(Timing::Muted)));
    let row = screen.line(">M stencil_sweep");
    assert_eq!(row.split_whitespace().skip(2).collect::<String>(), "---4,000-");
    assert_eq!(
        screen.press("m").effects,
        [Timing::Muted, Timing::Adaptive].map(timing).map(control)
    );
}

#[test]
fn a_replay_refuses_keys_that_need_a_program() {
    let mut screen = Screen::empty(Role::Replay, MONOCHROME_ASCII, 80, 24);
    screen.update(Update::Replace(second(1)));
    for keys in [" ", "r", "m", "x", "w", "8i"] {
        screen.press(keys).line("This is a replay");
    }
    assert_eq!(screen.press("q").effects, [Effect::Quit(Outcome::Ended)]);
}

#[test]
fn losses_and_notices_are_on_the_screen() {
    let mut screen = usual();
    let mut news = second(11);
    news.lost_events = 1200;
    news.notices.insert(Notice("perf is not allowed here".into()));
    screen.update(Update::Merge(news));
    screen.line("LOST 1,200");
    screen.line("! vtop lost 1,200 events");
    screen.line("! perf is not allowed here");
    assert!(screen.line(">  stencil_sweep").contains("~7.04s  ~32.0   9.68s+   4,400"));
}

#[test]
fn quitting_asks_only_while_a_launched_program_runs() {
    assert_eq!(usual().press("q\x1b").effects, []);
    assert_eq!(usual().press("qy").effects, [Effect::Quit(Outcome::KillProgram)]);
    assert_eq!(usual().press("q\r").effects, [Effect::Quit(Outcome::LeaveRunning)]);

    let mut screen = usual();
    screen.answer(Answer::Lost("closed".into()));
    assert!(screen.effects.contains(&Effect::Quit(Outcome::CollectorLost)));

    let (mut screen, mut last) = (usual(), second(11));
    last.run.as_mut().unwrap().ending = Some(Ending::Killed(Some(11)));
    screen.update(Update::Merge(last));
    screen.line("EXITED SIGSEGV");
    assert_eq!(screen.press("q").effects, [Effect::Quit(Outcome::Ended)]);
}

#[test]
fn the_timeline_fits_a_call_and_opens_its_detail() {
    let mut screen = usual();
    screen.press("3jjhhhhhhhhz").line("stencil_sweep  starts 9.000s  lasts 800ms");
    screen.line("20ms a cell");
    screen.press("\r").line("calls 4,000");
}

#[test]
fn the_detail_has_the_source_and_e_opens_it() {
    let (mut screen, mut news, file) =
        (usual(), second(11), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "// one\nvoid stencil_sweep(void) {\n\tputs(\"\x1b[2J\");\n").unwrap();
    let source = Source { file: file.path().to_str().unwrap().into(), line: 2 };
    news.regions.get_mut(&id("stencil_sweep")).unwrap().source = Some(source.clone());
    news.regions.get_mut(&id("pack_halo")).unwrap().source =
        Some(Source { file: "/gone.c".into(), line: 9 });
    screen.update(Update::Merge(news));
    screen.line(&format!("stencil_sweep  {source}"));
    screen.press("\r").line("2  void stencil_sweep(void) {");
    screen.line(r#"3      puts("\x1b[2J");"#);
    assert_eq!(screen.press("e").effects, [Effect::Edit(source)]);
    screen.press("1jj\r").line("Cannot read /gone.c: No such file");
    screen.press("1je").line("no source line");
}

#[test]
fn tracing_a_region_fully_states_its_cost() {
    let (mut screen, mut profile) = (usual(), second(1));
    // 120,950 timed calls of 40 ns each, and 2,274,300 more in 2 s.
    profile.threads.get_mut(&MAIN).unwrap().times.timing_ns = 40 * 120_950;
    screen.update(Update::Replace(profile));
    screen.answer(Answer::Controlled(Control::SetTiming(id("cell_flux"), Timing::Full)));
    screen.line("Tracing cell_flux fully: overhead ~+4.6%.");
}

#[test]
fn n_goes_from_match_to_match() {
    let mut screen = usual();
    screen.press("2/l\rn").line("main > stencil_sweep");
    screen.press("N").line("worker_loop > pack_halo");
}

#[test]
fn clicks_select_sort_and_open() {
    let (mut screen, down) = (usual(), MouseEventKind::Down(MouseButton::Left));
    screen.receive(mouse(down, 58, 6));
    screen.line("vCALLS");
    screen.receive(mouse(down, 10, 8));
    screen.receive(mouse(down, 10, 8));
    screen.line("calls 812,440");
    screen.receive(mouse(down, 37, 1));
    screen.line("[4 Threads]");
}

#[test]
fn findings_need_a_second_and_five_percent_and_doubts_come_first() {
    let sentences = |profile: &Profile| -> Vec<_> {
        let found = findings(profile, &profile.rows(Scope::All));
        found.into_iter().map(|finding| finding.sentence).collect()
    };
    let mut profile = second(1);
    profile.threads.get_mut(&MAIN).unwrap().times.busy_ns += 18_000 * MS;
    assert_eq!(
        sentences(&profile),
        ["Time is spread out: the largest region, stencil_sweep, takes 3%."]
    );
    let times = &mut profile.threads.get_mut(&MAIN).unwrap().times;
    (times.runnable_ns, times.overhead_ns) = (20_000 * MS, 7980 * MS);
    assert_eq!(
        sentences(&profile),
        ["Tracing slows the program by ~20%.", "Waiting for a free CPU takes 50% of the time."]
    );
    profile.pauses.push(Span { start_ns: 0, end_ns: MS });
    assert_eq!(sentences(&profile), [""; 0]);
}

fn headline(profile: &Profile) -> String {
    findings(profile, &profile.rows(Scope::All)).remove(0).sentence
}

#[test]
fn a_slow_file_is_named_but_a_pipe_is_not() {
    let mut profile = second(1);
    let synced =
        FileUse { syncs: 40, sync_ns: 900 * MS, writes: 40, write_ns: MS, ..FileUse::default() };
    let read = FileUse { reads: 1, read_ns: 1000 * MS, ..FileUse::default() };
    profile.threads.get_mut(&MAIN).unwrap().usage.files =
        [("/var/db/journal".into(), synced), ("pipe".into(), read)].into();
    assert_eq!(headline(&profile), "Syncing journal takes 45% of the time, in 40 calls.");
}

#[test]
fn a_serial_phase_needs_idle_workers_and_not_just_helpers() {
    let with_worker = |busy_ms| {
        let mut profile = second(1);
        let times = &mut profile.threads.get_mut(&WORKER).unwrap().times;
        (times.busy_ns, times.idle_ns) = (busy_ms * MS, (1000 - busy_ms) * MS);
        headline(&profile)
    };
    assert_eq!(
        with_worker(100),
        "Thread solver 48213 works alone 90%+ of the time, with 1 other idle."
    );
    assert!(
        with_worker(10).starts_with("stencil_sweep")
            && with_worker(900).starts_with("stencil_sweep")
    );
}

#[test]
fn a_wait_is_placed_under_the_programs_own_function() {
    let mut profile = second(1);
    add(&mut profile, MAIN, &["main", "pthread_outer", "pthread_inner_lock"], 4, 900);
    assert_eq!(headline(&profile), "Waiting in pthread_inner_lock, mostly under main, takes 45%.");
}

#[test]
fn a_recursive_caller_counts_its_time_once() {
    let (mut screen, mut profile) = (usual(), second(1));
    for names in
        [&["main", "walk"][..], &["main", "walk", "walk"], &["main", "walk", "walk", "walk"]]
    {
        add(&mut profile, MAIN, names, 4, 100);
    }
    screen.update(Update::Replace(profile));
    assert!(screen.press("/walk\r\r").line("> main").contains("300ms    walk"));
    assert!(screen.line("> main").ends_with("200ms"));
}

#[test]
fn one_closed_terminal_is_one_hangup_and_vtop_ends_with_the_program() {
    let (mut screen, mut last) = (usual(), second(11));
    screen.receive(Message::Terminate(libc::SIGHUP));
    screen.receive(Message::TerminalClosed);
    last.run.as_mut().unwrap().ending = Some(Ending::Killed(Some(1)));
    screen.update(Update::Merge(last));
    assert_eq!(screen.effects, [Effect::Signal(Signal::HUP), Effect::Quit(Outcome::Ended)]);
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// Whatever the program calls itself and writes, at any size and after any keys.
    #[test]
    fn monochrome_ascii_stays_so(
        name in "(\\PC|[\x00-\x1f計\u{202e}\u{301}]){0,90}",
        output in "(\x1b\\[[0-9;?]{0,5}[@-~]|[計é\u{301}\r\n\t\x08a]|\x1b[78Mc]){0,200}",
        steps in prop::collection::vec(
            ("[1-8]?[jkhlHLvznN\\[\\]=+<>swpf?!/\r\t\x1b-]{0,6}", 0..170_u16, 0..45_u16, any::<(u8, u8)>()),
            12,
        ),
    ) {
        let (mut screen, mut news) = (usual(), second(11));
        add(&mut news, MAIN, &["main", &name], 4, 90_000);
        news.threads.get_mut(&MAIN).unwrap().name.clone_from(&name);
        news.run.as_mut().unwrap().command = vec![name.clone(); 2];
        news.notices.insert(Notice(name));
        screen.update(Update::Merge(news));
        for (keys, width, height, (column, row)) in steps {
            screen.size = Size::new(width, height);
            screen.answer(Answer::Output { offset: 0, bytes: output.clone().into() });
            screen.press(&keys);
            screen.receive(mouse(MouseEventKind::Down(MouseButton::Left), column.into(), u16::from(row % 32)));
            for cell in &screen.buffer.content {
                prop_assert!(matches!(cell.symbol().as_bytes(), [b' '..=b'~']), "{cell:?}");
                prop_assert_eq!((cell.fg, cell.bg), (Color::Reset, Color::Reset));
            }
        }
    }
}

#[test]
fn an_update_of_several_seconds_fills_as_many_in_the_history() {
    let mut digest = Digest::default();
    let mut seconds_after = |update: Update| {
        digest.take(Job::Update(update.into(), Default::default())).snapshot.figures.history.len()
    };
    assert_eq!(seconds_after(Update::Replace(second(1))), 0);
    assert_eq!(seconds_after(Update::Merge(second(2))), 1);
    let mut three = second(3);
    (4..=5).for_each(|number| three.merge(&second(number)));
    assert_eq!(seconds_after(Update::Merge(three)), 4);
}
