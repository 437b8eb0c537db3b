//! The figures that a program reads about itself.

use bytemuck::Zeroable;
use vtop_abi::user::{ANSWER_BYTES, Answer, Figures, INLINED_GROUP};
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Level, Profile, Region, RegionStats, Row, Scope};

const NAME_CHARACTERS: usize = 60;

/// The threads of process `pid`, and whether some of them may have been summed up with others'.
fn scope_of(profile: &Profile, pid: i32) -> Option<(Scope, bool)> {
    let mut images = profile.processes.iter();
    let (&image, _) =
        images.rfind(|(_, it)| it.pid == pid.unsigned_abs() && it.ending.is_none())?;
    Some(match profile.processes.len() {
        1 => (Scope::All, false),
        _ => (Scope::Process(image), profile.threads.keys().any(|key| key.is_folded())),
    })
}

/// Of the regions that the program has given this name, or else of the counter, or else of the
/// functions. An annotation often has the name of the function that it stands in.
pub fn of_name(profile: &Profile, pid: i32, name: &str) -> Option<Answer> {
    let (scope, may_lack_threads) = scope_of(profile, pid)?;
    let mut regions: Vec<_> = profile.regions.iter().filter(|(_, it)| it.name == name).collect();
    let inlined = RegionId::of_name(name, INLINED_GROUP);
    let is_annotation = |it: &(&RegionId, &Region)| it.1.module.is_empty() && *it.0 != inlined;
    if regions.iter().any(is_annotation) {
        regions.retain(is_annotation);
    } else if let Some(answer) = of_counter(profile, scope, name) {
        return Some(answer);
    }
    let &(&id, region) = regions.first()?;
    let (mut stats, mut threads) = (RegionStats::default(), 0);
    for (_, thread) in profile.threads_in(scope) {
        let own = regions.iter().filter_map(|(id, _)| thread.regions.get(id));
        threads += u32::from(own.map(|it| stats.add(it)).count() > 0);
    }
    let row = Row::new(id, Some(region), stats);
    let durations = &row.stats.durations;
    let squares = durations.buckets().iter().map(|&(ns, calls)| (ns as f64).powi(2) * calls as f64);
    let figures = Figures {
        calls: row.calls.unwrap_or(0),
        total: row.total_ns as f64,
        own: row.self_ns as f64,
        min: durations.min_ns().unwrap_or(0) as f64,
        max: durations.max_ns().unwrap_or(0) as f64,
        squares: squares.sum(),
        is_counter: 0,
        is_estimate: (row.total_is_estimate || row.self_is_estimate || may_lack_threads).into(),
    };
    Some(Answer { figures, threads, ..Answer::zeroed() })
}

fn of_counter(profile: &Profile, scope: Scope, name: &str) -> Option<Answer> {
    let (id, counter) = profile.counters.definitions.iter().find(|(_, it)| it.name == name)?;
    let count = profile.counts(scope).remove(id).unwrap_or_default();
    let Level { samples: calls, min, max, sum: total, squares, last } = match counter.is_level {
        true => profile.counters.levels.get(id).copied().unwrap_or_default(),
        false => Level::of(count.amount() as f64),
    };
    let is_estimate = count.is_estimate().into();
    let figures =
        Figures { calls, total, own: last, min, max, squares, is_counter: 1, is_estimate };
    Some(Answer { figures, ..Answer::zeroed() })
}

pub fn of_idle_time(profile: &Profile, pid: i32) -> Option<Answer> {
    let overview = profile.overview(scope_of(profile, pid)?.0);
    let (total, whole) = (overview.times.idle_ns as f64, overview.times.lifetime_ns() as f64);
    let figures = Figures { total, own: whole - total, ..Figures::default() };
    Some(Answer { figures, threads: overview.threads as u32, ..Answer::zeroed() })
}

/// As many whole lines as an answer holds.
pub fn describe(profile: &Profile, pid: i32) -> Option<String> {
    let mut rows = profile.rows(scope_of(profile, pid)?.0);
    rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
    let mut text = format!("{:>12} {:>12}  region\n", "calls", "total (s)");
    for row in rows {
        let calls = row.calls.map_or("-".into(), |calls| calls.to_string());
        let mark = if row.total_is_estimate { "~" } else { "" };
        let total = format!("{mark}{:.6}", row.total_ns as f64 / 1e9);
        let name = profile.region_name(row.id).chars().take(NAME_CHARACTERS);
        let name: String = name.map(|it| if it.is_control() { '?' } else { it }).collect();
        let line = format!("{calls:>12} {total:>12}  {name}\n");
        if text.len() + line.len() >= ANSWER_BYTES {
            break;
        }
        text += &line;
    }
    Some(text)
}
