//! Random threads: well-formed ones against an oracle, and garbage.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::arbitrary::seeded;

#[derive(Clone, Copy, Debug)]
enum Action {
    Call(char),
    TailCall(char),
    Return,
    Throw,
    /// Leaves this many calls.
    Jump(usize),
    Stall(u64),
    /// This far ahead of the events.
    Summary(u64),
}

fn action() -> impl Strategy<Value = Action> {
    let name = || select(&['a', 'b', 'c', 'd'][..]);
    prop_oneof![
        8 => name().prop_map(Action::Call),
        2 => name().prop_map(Action::TailCall),
        4 => Just(Action::Return),
        1 => Just(Action::Throw),
        1 => (0..4_usize).prop_map(Action::Jump),
        1 => (0..50_u64).prop_map(Action::Stall),
        3 => (0..30_u64).prop_map(Action::Summary),
    ]
}

/// Gives each stretch of time to the stack that it passes on.
#[derive(Default)]
struct Oracle {
    /// Each call's region and its time so far.
    stack: Vec<(char, u64)>,
    regions: BTreeMap<char, (u64, i64, i64)>,
    paths: BTreeMap<String, u64>,
    longest: BTreeMap<char, u64>,
}

impl Oracle {
    fn pass(&mut self, passed_ns: u64) {
        let mut path: Vec<_> = self.stack.iter().map(|&(name, _)| name).collect();
        path.dedup();
        for (name, (_, self_ns, total_ns)) in &mut self.regions {
            *self_ns += if path.last() == Some(name) { passed_ns as i64 } else { 0 };
            *total_ns += if path.contains(name) { passed_ns as i64 } else { 0 };
        }
        let path = if path.is_empty() { "-".into() } else { path.iter().collect() };
        *self.paths.entry(path).or_default() += passed_ns;
        for (name, elapsed_ns) in &mut self.stack {
            *elapsed_ns += passed_ns;
            let longest_ns = self.longest.entry(*name).or_default();
            *longest_ns = (*longest_ns).max(*elapsed_ns);
        }
    }

    /// Returns the names of the caller and the callee.
    fn call(&mut self, name: char) -> String {
        self.regions.entry(name).or_default().0 += 1;
        let names = self.stack.last().map(|&(caller, _)| caller).into_iter().chain([name]);
        self.stack.push((name, 0));
        names.collect()
    }
}

/// Mostly values that meet each other, and those at which arithmetic breaks.
fn garbage() -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => 0..12_u64,
        3 => (0..12_u64, 0..3_u64).prop_map(|(stack, word)| (stack << 16) + word),
        1 => select(&[u64::MAX, u64::MAX - 1, 1 << 63, (1 << 63) - 1][..]),
        1 => any::<u64>(),
    ]
}

fn apply_garbage(it: &mut Script, (kind, at_ns, position, bits): (u8, u64, u64, u64)) {
    let names = ["a", "aa", "ab", "ba", "rb", "bc", "xc"][bits as usize % 7];
    let call = call(&mut it.shared.catalog, names);
    let frame = SampleFrame { region: call.caller, timed: (bits & 8 == 0).then_some(call) };
    let stack = Stack { frames: vec![frame], cut_at: (bits & 16 == 0).then_some(position) };
    let Script { shared, thread, .. } = it;
    match kind {
        0 => thread.end_call(shared, at_ns, position),
        1 => thread.unwind(shared, at_ns),
        2 => thread.jump(shared, at_ns, position),
        3 => thread.set_stalled(at_ns, bits % 4 == 0),
        4 => thread.set_paused(at_ns, bits % 4 == 0),
        5 => thread.set_activity(at_ns, [Activity::BLOCKED, Activity::RUNNING][bits as usize % 2]),
        6 => thread.correct_activity(at_ns, Activity { busy: f64::from_bits(bits), runnable: 0.5 }),
        7 => _ = thread.sample(shared, at_ns, Some(&stack), position),
        8 => thread.found_blocked(shared, at_ns, &stack),
        9 => thread.count(&shared.catalog, call.region, bits, true),
        10 => thread.set_probe_cost(ProbeCost::from_ns(f64::from_bits(bits), position as f64)),
        11 => thread.add_overhead(bits),
        12 => thread.mark_loss(at_ns),
        13 => drop(it.summarize(at_ns)),
        14..20 => thread.exit(shared, at_ns, position),
        _ => thread.enter(shared, at_ns, position, (call.site, (bits >> 8) as u8), |_| Some(call)),
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn well_formed_calls_match_the_oracle_wherever_summaries_cut(
        actions in vec((1..20_u64, action()), 0..120),
        frame_words in select(&[2_u64, 1000, 8000][..]),
    ) {
        let (mut it, mut oracle) = (Script::new(), Oracle::default());
        let (mut now, mut summarized) = (0, 0);
        let at = |depth: usize| (1 << 30) - depth as u64 * frame_words;
        for (gap_ns, action) in actions {
            now += gap_ns;
            oracle.pass(gap_ns);
            let depth = oracle.stack.len();
            match action {
                Action::Call(name) => _ = it.enter(now, at(depth + 1), &oracle.call(name)),
                Action::TailCall(name) if oracle.stack.pop().is_some() => {
                    it.tail_call(now, at(depth), &oracle.call(name));
                }
                Action::Return if oracle.stack.pop().is_some() => _ = it.exit(now, at(depth)),
                Action::Throw if oracle.stack.pop().is_some() => _ = it.unwind(now),
                Action::Jump(calls) if calls <= depth => {
                    oracle.stack.truncate(depth - calls);
                    it.jump(now, at(depth - calls + 1) + 1);
                }
                // A summary cannot be taken back, so a stall cannot begin before one.
                Action::Stall(stall_ns) if now >= summarized => {
                    it.stall(now, true).summarize(now + stall_ns / 2);
                    now += stall_ns;
                    it.stall(now, false);
                }
                Action::Summary(ahead_ns) => {
                    summarized = summarized.max(now + ahead_ns);
                    it.summarize(now + ahead_ns);
                }
                _ => {}
            }
        }
        oracle.pass(30);
        it.end(now + 30);

        let regions = oracle.regions.iter().map(|(&name, it)| (name, it.0, it.1, it.2));
        prop_assert_eq!(it.regions(), regions.collect::<Vec<_>>());
        let paths = oracle.paths.iter().map(|(path, self_ns)| format!("{path}:{self_ns}"));
        prop_assert_eq!(it.tree(), paths.collect::<Vec<_>>().join(" "));
        for (&name, &longest_ns) in &oracle.longest {
            let calls: u64 = it.durations(name).iter().map(|&(_, calls)| calls).sum();
            prop_assert_eq!(calls, it.stats(name).timed_calls);
            prop_assert_eq!(it.stats(name).durations.max_ns(), Some(longest_ns));
        }
    }

    #[test]
    fn garbage_still_gives_balanced_blocks(
        mut events in vec((0..32_u8, garbage(), garbage(), any::<u64>()), 0..400),
        // The first wild time holds back all that follow, unless they come in order.
        in_order: bool,
        basis in select(&[TimeBasis::Samples, TimeBasis::ScaledCalls][..]),
    ) {
        if in_order {
            events.sort_by_key(|&(_, at_ns, ..)| at_ns);
        }
        let mut it = Script::new();
        it.shared.basis = basis;
        for event in events {
            apply_garbage(&mut it, event);
        }
        it.thread.end(&mut it.shared, 0);
        it.summarize(0);

        let (mut depth, mut end_ns) = (0, 0);
        for block in &it.shared.blocks {
            prop_assert_eq!((block.depth, block.span.start_ns), (depth, end_ns));
            for (_, event) in block.events() {
                depth += u32::from(matches!(event, Event::Enter { .. }));
                depth -= u32::from(event == Event::Exit);
            }
            end_ns = block.span.end_ns;
        }
        prop_assert_eq!(depth, 0);
    }
}
