//! The sheet of `--by loop`.

use std::cmp::Reverse;

use vtop_shared::profile::{LoopRow, Profile, Row, Scope};

use super::sheet::Value::{Id, Name, Share, Text, Time};
use super::sheet::{Sheet, field};

/// Each function's loops, from the function with the longest one.
pub fn of_rows<'a>(
    profile: &Profile,
    rows: impl Iterator<Item = &'a Row>,
) -> Vec<(&'a Row, LoopRow)> {
    let mut loops = profile.loops(Scope::All);
    let mut functions: Vec<_> = rows.map(|row| (row, loops.of(row.id, row.total_ns))).collect();
    functions.sort_by_key(|(_, loops)| Reverse(loops.first().map(|it| it.total_ns)));
    functions
        .into_iter()
        .flat_map(|(row, loops)| loops.into_iter().map(move |it| (row, it)))
        .collect()
}

pub fn sheet(profile: &Profile, rows: &[Row]) -> Sheet {
    let thread_time_ns = profile.overview(Scope::All).times.thread_time_ns();
    let loops = of_rows(profile, rows.iter());
    Sheet::new(None, loops.iter().map(Some), |line: Option<&(&Row, LoopRow)>| {
        let (function, row) = line.map(|(function, row)| (function, row)).unzip();
        let share = |whole_ns: Option<u64>| {
            Some(Share(row?.total_ns as f64 / whole_ns.filter(|&ns| ns > 0)? as f64))
        };
        let name = row.map(|it| Name { name: it.name.clone(), indent: it.depth - 1, remark: "" });
        vec![
            field("name", "LOOP", name),
            field("total_ns", "TOTAL", row.map(|it| Time(it.total_ns))).estimate(true),
            field("total_share", "TOTAL%", share(Some(thread_time_ns))).estimate(true),
            field("function_share", "FUNC%", share(function.map(|it| it.total_ns))).estimate(true),
            field(
                "function",
                "FUNCTION",
                function.map(|it| Text(profile.region_name(it.id).into())),
            ),
            field("depth", "", row.map(|it| Id(it.depth as u64))),
        ]
    })
}
