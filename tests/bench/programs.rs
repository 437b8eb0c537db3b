//! Debian's programs, as they are installed: how much vtop slows them, and how much it says it does.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::figures::{Figure, at_most};
use crate::harness::{Run, Sandbox, wait_for};
use crate::measure::{Bench, Measured, Way};
use crate::workloads::Workload;

const INPUTS: &str = "
    cat /usr/lib/python3.*/[a-z]*.py > text
    for _ in 1 2 3 4 5 6 7 8 9 10; do cat text; done > long
    cat /usr/share/perl/5.*.*/*.pm /usr/share/perl/5.*.*/[P-T]*/*.pm > manual.pod
    cp -r /usr/lib/python3.*/asyncio /usr/lib/python3.*/[eux]*/ /usr/lib/python3.*/[a-l]*.py python";

const QUERY: &str = "
    CREATE TABLE t AS SELECT value id, value * 7919 % 2000000 parent, printf('item %d', value) name
        FROM generate_series(1, 2000000);
    CREATE INDEX i ON t (parent);
    SELECT count(*), sum(length(a.name)) FROM t a JOIN t b ON b.parent = a.id";

/// Each takes about a second.
const PROGRAMS: [(&str, &[&str]); 10] = [
    ("Python", &["python3", "-m", "tabnanny", "python"]),
    ("Perl", &["pod2text", "--errors=none", "manual.pod", "/dev/null"]),
    ("xz", &["xz", "--keep", "--force", "text"]),
    ("zstd", &["zstd", "-qf9", "--single-thread", "long"]),
    ("GCC", &["gcc", "-O2", "-c", "lua/lvm.c", "lua/lparser.c"]),
    ("sqlite3", &["sqlite3", ":memory:", QUERY]),
    ("Redis", &["redis-server", "--port", "0", "--unixsocket", "socket", "--logfile", "log"]),
    ("Cppcheck", &["cppcheck", "--quiet", "lua/lparser.c"]),
    ("ripgrep", &["rg", "-j1", "--count-matches", r"\b\w+\s+\w+\b", "long"]),
    ("sort, threaded", &["sort", "--parallel=2", "-S1G", "-o", "/dev/null", "long", "long"]),
];

struct Slowdown {
    by_default: Figure,
    paused: Figure,
    /// What the header and the summary show, as a ratio too.
    stated: Figure,
}

pub fn slowdown(bench: &Bench) {
    let lua = Workload::Lua.directory();
    bench.sandbox.shell(&format!("mkdir python; cp -r \"$0\" lua; {INPUTS}")).arg(lua).succeed();
    println!(
        "{:<16} {:>6} {:>10}  {:<21} {:<21} stated",
        "", "wall s", "calls", "vtop", "--paused"
    );
    let all = PROGRAMS.map(|(name, command)| measure(bench, name, command));
    let mean = |of: fn(&Slowdown) -> Figure| {
        (all.iter().map(|it| of(it).median.ln()).sum::<f64>() / all.len() as f64).exp()
    };
    let worst = |of: fn(&Slowdown) -> f64| all.iter().map(of).fold(0.0, f64::max);
    at_most("geometric mean", mean(|it| it.by_default), 1.1);
    at_most("worst", worst(|it| it.by_default.median), 1.25);
    at_most("geometric mean, --paused", mean(|it| it.paused), 1.07);
    let error = worst(|it| (it.stated.median - it.by_default.median).abs());
    at_most("points between the stated overhead and the measured one", 100.0 * error, 5.0);
}

fn measure(bench: &Bench, name: &str, command: &[&str]) -> Slowdown {
    // This one fills the cache of plans.
    run(bench, Way::Default, command);
    let calls = bench.report().all_calls();
    let round = |_| {
        let runs = [Way::Paused, Way::Untraced, Way::Default].map(|way| run(bench, way, command));
        assert!(runs.iter().all(|run| run.stdout == runs[1].stdout), "{name} differs");
        (runs.map(|run| run.wall_s), bench.report().json["overhead"].as_f64().unwrap())
    };
    let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
    let ratio = |way: usize| rounds.iter().map(|(wall_s, _)| wall_s[way] / wall_s[1]).collect();
    let stated = rounds.iter().map(|(_, overhead)| 1.0 + overhead).collect();
    let slowdown = Slowdown { by_default: ratio(2), paused: ratio(0), stated };
    let Slowdown { by_default, paused, stated } = &slowdown;
    let wall_s = rounds.iter().map(|(wall_s, _)| wall_s[1]).collect::<Figure>().median;
    println!(
        "  {name:<14} {wall_s:>6.2} {calls:>10}  {by_default:21} {paused:21} {:.2}",
        stated.median
    );
    slowdown
}

fn run(bench: &Bench, way: Way, command: &[&str]) -> Measured {
    std::thread::scope(|scope| {
        if command[0] == "redis-server" {
            scope.spawn(|| load_and_end_redis(&bench.sandbox));
        }
        bench.run(way, command)
    })
}

/// The client is not traced, and keeps enough requests on their way for the server to be the limit.
fn load_and_end_redis(sandbox: &Sandbox) {
    let mut stream = wait_for("Redis", || UnixStream::connect(sandbox.path("socket")).ok());
    sandbox.shell("redis-benchmark -s socket -P 32 -r 100000 -n 600000 -t set,get,lpush").succeed();
    stream.write_all(b"SHUTDOWN NOSAVE\r\n").unwrap();
}
