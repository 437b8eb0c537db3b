//! How often the real screen refreshes, when simulated nodes feed the real collector of a job.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::Process;
use vtop_shared::client::Client;
use vtop_shared::ids::{HostId, ImageKey, PathId, RegionId, ThreadKey};
use vtop_shared::job::{Down, Link, Reply, Up};
use vtop_shared::profile::{self, CallerStats, Durations, Host, Path, PathStats, Profile};
use vtop_shared::protocol::{Response, Update};

use crate::figures::{Figure, at_most};
use crate::harness::wait_for;
use crate::measure::Bench;
use crate::terminal::Terminal;

const RANKS_PER_NODE: u32 = 64;
/// Every rank calls each of these between any two updates.
const REGIONS: u64 = 40;
const BUCKETS: u64 = 6;
const TARGET_RANKS: u64 = 4096;
/// One rank of the last node calls it once for each update, so a new count is a refresh.
const TICK: RegionId = RegionId(0);

pub fn refresh(bench: &Bench) {
    println!("Each rank is busy in {REGIONS} functions, and a node has {RANKS_PER_NODE} ranks.");
    for ranks in [1024, TARGET_RANKS, 8192] {
        let nodes = bench.size(ranks).div_ceil(RANKS_PER_NODE.into());
        let longest_s = watch(bench, nodes, Duration::from_millis(bench.size(10_000).max(2000)));
        if ranks == TARGET_RANKS {
            at_most("seconds between two refreshes at 4,096 ranks", longest_s, 1.0);
        }
    }
}

/// Returns the longest time between two refreshes.
fn watch(bench: &Bench, nodes: u64, duration: Duration) -> f64 {
    let sandbox = &bench.sandbox;
    let mut screen = Terminal::run(sandbox, "$VTOP --no-trace cat", &[]);
    screen.see(&["TRACING"]);
    let is_screen =
        |it: &Process| it.cmdline().is_ok_and(|words| words.contains(&"--no-trace".into()));
    let processes = [sandbox.collector(), sandbox.processes().find(is_screen).unwrap()];
    let mut links = Vec::new();
    for node in 0..nodes {
        let client = Client::for_process(processes[1].pid as u32).unwrap();
        let link = client.into_link("simulated").unwrap();
        simulate(link.try_clone().unwrap(), node + 1 == nodes);
        links.push(link);
    }
    // Wide enough for the module, and not for the detail beside it.
    screen.resize(150, 30);
    let ticks = || {
        let text = screen.text();
        let row = text.lines().find(|line| line.contains(" tick ") && line.contains("ticker"))?;
        row.split_whitespace().skip_while(|&word| word != "tick").nth(4)?.parse::<u64>().ok()
    };
    let first = wait_for("the last node", ticks);
    let mut shown = wait_for("its next update", || ticks().filter(|&it| it > first));
    let cpu_s = |it: &Process| {
        it.stat().map(|it| it.utime + it.stime).unwrap() as f64 / procfs::ticks_per_second() as f64
    };
    let (before_s, start) = (processes.each_ref().map(cpu_s), Instant::now());
    let (mut gaps_s, mut latest) = (Vec::new(), start);
    while start.elapsed() < duration {
        thread::sleep(Duration::from_millis(10));
        if let Some(now) = ticks().filter(|&now| now > shown) {
            gaps_s.push(std::mem::replace(&mut latest, Instant::now()).elapsed().as_secs_f64());
            shown = now;
        }
    }
    let longest_s = gaps_s.iter().copied().fold(latest.elapsed().as_secs_f64(), f64::max);
    let costs = processes.iter().zip(before_s).map(|(process, before_s)| {
        let cores = (cpu_s(process) - before_s) / start.elapsed().as_secs_f64();
        format!("{cores:.2} cores and {} MiB", process.status().unwrap().vmrss.unwrap() >> 10)
    });
    let costs = costs.collect::<Vec<_>>().join(", the screen ");
    let (ranks, gaps_s) = (nodes * u64::from(RANKS_PER_NODE), Figure::from_iter(gaps_s));
    println!("{ranks:>6} ranks: a refresh every {gaps_s} s; the collector takes {costs}");
    // The collector stays for as long as its nodes do.
    links.iter().for_each(|link| link.shutdown(std::net::Shutdown::Both).unwrap());
    screen.press("q").see(&["Kill"]).press("y");
    sandbox.wait_for_collectors();
    longest_s
}

/// Joins as a node's collector does, and has the same news whenever it is asked.
fn simulate(stream: UnixStream, ticks: bool) {
    let link = Arc::new(Link::<Up>::new(stream.try_clone().unwrap()).unwrap());
    let (questions, asked) = std::sync::mpsc::channel();
    let (listener, input) = (Arc::clone(&link), stream.try_clone().unwrap());
    thread::spawn(move || {
        listener.listen(input, |ticket, it: Down| _ = questions.send((ticket, it)))
    });
    let Ok(Reply::Welcome(welcome)) = link.send(Up::Join { ranks: None, is_own: true }).recv()
    else {
        panic!("the job refuses a node")
    };
    thread::spawn(move || {
        let figures = figures(welcome.host, ticks);
        let mut first = Some(definitions(welcome.host, figures.clone()));
        for (ticket, question) in asked {
            let Down::News { .. } = question else {
                link.reply(ticket, Reply::Files(Vec::new()));
                continue;
            };
            let news = first.take().unwrap_or_else(|| figures.clone());
            link.reply(ticket, Reply::Response(Response::Update(Update::Merge(news))));
        }
    });
}

fn path(region: RegionId) -> PathId {
    PathId::ROOT.child(region)
}

fn figures(host: HostId, ticks: bool) -> Profile {
    let mut news = Profile::default();
    for serial in 1..=RANKS_PER_NODE {
        let key = ThreadKey { image: ImageKey { host, serial }, serial: 0 };
        let thread = news.threads.entry(key).or_default();
        (thread.pid, thread.tid, thread.name) = (serial, serial, "solver".into());
        thread.times.busy_ns = 250_000_000;
        for number in u64::from(!(ticks && serial == 1))..=REGIONS {
            let (region, spread) = (RegionId(number), u64::from(host.0 * 7 + serial * 13));
            let (calls, self_ns) = if region == TICK { (1, 1 << 42) } else { (6000, 6_000_000) };
            let buckets = (0..BUCKETS).map(|it| (900 + (spread + it * 31) % 200, calls / BUCKETS));
            let stats = thread.regions.entry(region).or_default();
            (stats.calls, stats.timed_calls, stats.self_ns, stats.total_ns) =
                (calls, calls, self_ns, self_ns);
            stats.durations = Durations::new(900, 1100, buckets.collect());
            thread
                .paths
                .insert(path(region), PathStats { timed_calls: calls, self_ns, estimated_ns: 0 });
            thread
                .callers
                .insert((RegionId(1), region), CallerStats { calls, total_ns: self_ns as u64 });
        }
    }
    news
}

fn definitions(host: HostId, mut news: Profile) -> Profile {
    news.hosts.insert(host, Host { name: format!("n{}", host.0), ..Host::default() });
    for key in news.threads.keys() {
        let rank = Some((host.0 - 1) * RANKS_PER_NODE + key.image.serial - 1);
        news.processes.insert(
            key.image,
            profile::Process { pid: key.image.serial, rank, ..Default::default() },
        );
    }
    for id in (0..=REGIONS).map(RegionId) {
        let (name, module) =
            if id == TICK { ("tick".into(), "ticker") } else { (format!("f{}", id.0), "solver") };
        news.regions.insert(
            id,
            profile::Region { name, module: module.into(), counted: true, ..Default::default() },
        );
        news.paths.insert(path(id), Path { parent: PathId::ROOT, region: id });
    }
    news
}
