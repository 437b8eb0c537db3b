//! The rules of options and files, and the sieve.

use clap::Parser;
use proptest::prelude::*;

use super::options::Lines;
use super::*;
use crate::events::{Event, EventBlock};
use crate::ids::RegionId;
use crate::profile::{Region, Source};

const VAMPIRTRACE: &str = "# The first match wins.
dot -- 2
Linalg -- 0 g
log_* ; trace -- 0 R   # with all below
walk -- -1 S:2-3
main;setup;parse -- 0 C
@ 6 - 7 -- off
old_* -- 0

@ 1, 3-4
dot;halo_* -- 0
@ 9 -- OFF
late -- 0
";
const GROUPS: &str = "Linalg = dot;axpy\nIO = read_*;mat_load\nLinalg = mat_*\n";
const SCORE_P: &str = "# Generated
SCOREP_FILE_NAMES_BEGIN  EXCLUDE */vendor/*  INCLUDE */vendor/fft.c  SCOREP_FILE_NAMES_END
SCOREP_REGION_NAMES_BEGIN
  EXCLUDE get_* MPI_* MANGLED _ZNSt*
    plain DEMANGLED operator\\ new*  # a comment
  INCLUDE get_grid inflate
";

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    options: FilterOptions,
}

fn of_options(words: &str) -> Filter {
    Filter::new(&Line::parse_from(["vtop"].into_iter().chain(words.split(' '))).options).unwrap()
}

fn of_file(bytes: impl AsRef<[u8]>) -> Result<Filter, String> {
    let mut filter = Filter::default();
    vampirtrace::read_groups(&mut filter, &Lines::new("groups".into(), GROUPS.as_bytes())).unwrap();
    filter.add_file(&Lines::new("rules".into(), bytes.as_ref())).map_err(|it| it.to_string())?;
    Ok(filter)
}

/// `text` is `name|symbol|file|group`, as far as it goes.
fn judge(filter: &Filter, rank: Option<u32>, text: &str, matches: &mut Matches) -> Verdict {
    let part = |index| text.split('|').nth(index).filter(|part| !part.is_empty());
    let region = Region {
        name: part(0).unwrap().into(),
        module: "libsolve.so.2".into(),
        group: part(3).unwrap_or("Application").into(),
        source: part(2).map(|file| Source { file: file.into(), line: 1 }),
        ..Region::default()
    };
    filter.verdict(rank, Subject { region: &region, symbol: part(1).unwrap_or("") }, matches)
}

#[track_caller]
fn check(filter: &Filter, rank: Option<u32>, kept: &[&str], excluded: &[&str]) {
    let is_excluded =
        |text: &&str| judge(filter, rank, text, &mut Matches::default()).is_excluded();
    let found: Vec<_> = kept.iter().chain(excluded).copied().filter(is_excluded).collect();
    assert_eq!(found, excluded);
}

#[test]
fn a_vampirtrace_file_decides_by_its_first_match() {
    let filter = of_file(VAMPIRTRACE).unwrap();
    check(&filter, None, &["dot", "halo_x", "late", "read_x"], &["axpy", "mat_load", "old_x"]);
    check(&filter, Some(0), &["halo_x", "parse"], &["log_x", "trace", "late"]);
    check(&filter, Some(3), &["dot"], &["halo_x", "old_x", "late"]);
    check(&filter, Some(6), &[], &["dot", "main"]);
    let verdict = |name| judge(&filter, Some(3), name, &mut Matches::default());
    assert_eq!(verdict("dot"), Verdict { limit: 2, ..Verdict::KEEP });
    assert_eq!(verdict("log_x"), Verdict { hides_callees: true, ..Verdict::EXCLUDE });
    assert_eq!(verdict("walk"), Verdict { min_depth: 2, max_depth: 3, ..Verdict::KEEP });
    assert_eq!(filter.paths(None).next().unwrap().names, ["main", "setup", "parse"]);
    assert!(
        filter.key(Some(1)) == filter.key(Some(4)) && filter.key(Some(1)) != filter.key(Some(2))
    );
}

#[test]
fn a_score_p_file_decides_by_its_last_matches() {
    let kept =
        ["get_grid", "fft||/p/src/../vendor/./fft.c", "inflate", "MPI_Send|||MPI", "_ZNSt|f"];
    let excluded = [
        "get_x",
        "std::vector<int>::clear()|_ZNSt6vectorIiSaIiEE5clearEv",
        "plain",
        "operator new(unsigned long)",
        "inflate||/p/vendor/z.c",
    ];
    check(&of_file(SCORE_P).unwrap(), None, &kept, &excluded);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [VAMPIRTRACE, SCORE_P] {
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved =
            [text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("\u{feff}{text}\n\n")];
        let tabbed = text.replace(' ', "\t").replace("\\\t", "\\ ");
        for bytes in saved.into_iter().chain([tabbed]).map(String::into_bytes).chain([wide]) {
            assert_eq!(of_file(bytes), of_file(text));
        }
    }
}

#[test]
fn a_mistake_is_given_with_its_line() {
    for (text, message) in [
        ("# nothing\n", "rules: it has no rule"),
        ("a -- 0\n\nb 0", "rules:3: expected NAME;NAME -- LIMIT"),
        ("; -- 0", "rules:1: it names no function"),
        ("a -- -2", "rules:1: expected a call limit (-1 for all calls, 0 for none), found '-2'"),
        ("a -- 0 S:3-2", "rules:1: expected S:MIN-MAX, R, G or C, found 'S:3-2'"),
        ("a;b -- 0 C G", "rules:1: a call path (C) takes neither G nor S:"),
        ("@ 3-x", "rules:1: expected a rank or a range such as 0-3, found '3-x'"),
        ("@ 3 -- ON", "rules:1: expected OFF after the ranks, found 'ON'"),
        (
            "SCOREP_REGION_NAMES_BEGIN\nexclude a",
            "rules:2: expected INCLUDE or EXCLUDE, found 'exclude'",
        ),
        ("SCOREP_REGION_NAMES_BEGIN\nEXCLUDE a \\\n b", "rules:2: a backslash ends the line"),
        (
            "SCOREP_FILE_NAMES_BEGIN\nSCOREP_REGION_NAMES_BEGIN",
            "rules:2: expected SCOREP_FILE_NAMES_END before SCOREP_REGION_NAMES_BEGIN",
        ),
    ] {
        assert_eq!(of_file(text), Err(message.into()));
    }
}

#[test]
fn include_wins_over_exclude_and_that_over_only() {
    let filter =
        of_options("--only geo::*,file:src/*.c --exclude geo::a*,file::open --include geo::area");
    let kept = ["geo::size()", "geo::area(int (*)(int)) const", "f||/p/src/f.c"];
    check(
        &filter,
        None,
        &kept,
        &["main", "geo::angle()", "g||/p/notsrc/g.c", "file::open||/src/f.c"],
    );
    check(&of_options("--exclude module:libsolve --include a[]"), None, &["a[]"], &["b"]);
    check(&of_options("--group IO=read,write --exclude group:IO"), None, &["a"], &["write"]);

    let filter =
        of_options("--only rank:0-3,thread:w* --exclude rank:2,thread:77 --include libbig");
    let ranks = [None, Some(1), Some(2), Some(4)];
    assert_eq!(ranks.map(|rank| filter.admits_rank(rank)), [true, true, false, false]);
    let matches = &mut Matches::default();
    let threads = [("w1", 1), ("w2", 77), ("main", 3)];
    assert_eq!(threads.map(|it| filter.admits_thread(it.0, it.1, matches)), [true, false, false]);
    assert!(
        filter.names_library("/lib/libbig-3.so", matches) && !filter.names_library("/a", matches)
    );
    assert!(filter.restricts() && !of_options("--include libbig --group A=a").restricts());
}

#[test]
fn only_a_pattern_that_fits_nothing_is_reported() {
    let mut filter = of_options("--exclude a*,typo");
    filter.add_file(&Lines::new("rules".into(), b"* -- -1\nab;gone -- 0")).unwrap();
    let mut matches = Matches::default();
    judge(&filter, None, "ab", &mut matches);
    assert_eq!(filter.unmatched(&matches).unwrap(), "'typo' (--exclude), 'gone' (rules:2).");
}

/// As region, start and end, in the order of their ends.
fn calls_in(blocks: &[EventBlock]) -> Vec<(RegionId, u64, u64)> {
    let (mut open, mut calls, mut end_ns) = (Vec::new(), Vec::new(), 0);
    for block in blocks {
        assert_eq!((&block.open, block.span.start_ns), (&open, end_ns));
        for (at_ns, event) in block.events() {
            match event {
                Event::Enter { region, .. } => open.push((region, at_ns)),
                Event::Exit => calls.extend(open.pop().map(|it| (it.0, it.1, at_ns))),
                Event::State(_) | Event::Point => {}
            }
        }
        end_ns = block.span.end_ns;
    }
    calls
}

/// A step is a gap, a region to enter or else an exit, and whether a block ends there.
fn blocks_of(steps: &[(u64, Option<u32>, bool)]) -> Vec<EventBlock> {
    let empty = EventBlock { regions: (0..3).map(RegionId).collect(), ..EventBlock::default() };
    let (mut blocks, mut open, mut at_ns) = (vec![empty.clone()], Vec::new(), 0);
    for &(gap_ns, region, is_last) in steps.iter().chain(&vec![(1, None, false); steps.len()]) {
        at_ns += gap_ns;
        let block = blocks.last_mut().unwrap();
        if let Some(region) = region {
            open.push((RegionId(region.into()), at_ns));
            block.push_enter(at_ns, region, false);
        } else if open.pop().is_some() {
            block.push_exit(at_ns);
        }
        if is_last {
            block.span.end_ns = at_ns;
            let span = crate::profile::Span { start_ns: at_ns, end_ns: at_ns };
            blocks.push(EventBlock {
                span,
                open: open.clone(),
                depth: open.len() as u32,
                ..empty.clone()
            });
        }
    }
    blocks
}

proptest! {
    #![proptest_config(crate::arbitrary::seeded(300))]

    #[test]
    fn the_sieve_keeps_the_right_calls_wherever_blocks_end(
        steps in prop::collection::vec((0..9u64, prop::option::of(0..3u32), prop::bool::weighted(0.2)), 0..60),
        (min_ns, limit) in prop_oneof![(0..40u64, Just(u64::MAX)), (Just(0), 1..5u64)],
    ) {
        let blocks = blocks_of(&steps);
        let mut sieve = Sieve::new(&blocks[0]);
        let verdict = |_| Verdict { limit, ..Verdict::KEEP };
        let passed: Vec<_> =
            blocks.iter().map(|it| sieve.pass(it, min_ns, verdict, |_| "f".into())).collect();
        let (all, kept) = (calls_in(&blocks), calls_in(&passed));
        let long: Vec<_> = all.iter().copied().filter(|it| it.2 - it.1 >= min_ns).collect();
        let starts = |calls: &[(RegionId, u64, u64)], region| {
            let mut starts: Vec<_> = calls.iter().filter(|it| it.0.0 == region).map(|it| it.1).collect();
            starts.sort_unstable();
            starts
        };
        let mut markers = 0;
        for region in 0..3 {
            let expected: Vec<_> = starts(&long, region).into_iter().take(limit as usize).collect();
            markers += usize::from(expected.len() as u64 == limit);
            prop_assert_eq!(starts(&kept, region), expected);
        }
        prop_assert!(kept.iter().all(|call| long.contains(call)));
        prop_assert_eq!(passed.iter().flat_map(EventBlock::points).count(), markers);
    }
}
