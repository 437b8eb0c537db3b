//! The memory that vtop takes, in the program and beside it.

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::figures::at_most;
use crate::harness::{Mode, Run, compile, source};
use crate::measure::{Bench, TRACE, reap_orphans};

const THREADS: u64 = 64;

pub fn growth(bench: &Bench) {
    let (churn, sandbox) = (compile("gcc -O2 churn.c"), &bench.sandbox);
    let rounds = bench.size(500);
    for mode in Mode::BOTH {
        bench.clear();
        let mut program = sandbox.record(mode.options(), TRACE, &[&churn]).start();
        let pid = program.line().parse().unwrap();
        let [early, late] = [rounds, rounds * 9].map(|rounds| {
            program.ask(&rounds.to_string());
            sandbox.memory(pid).map(|bytes| bytes as f64 / f64::from(1 << 20))
        });
        assert_eq!(program.finish().status, 0);
        reap_orphans();
        for (index, process) in ["program", "collector"].iter().enumerate() {
            let (early, late) = (early[index], late[index]);
            println!(
                "{mode:?}, {process}: {early:.1} MiB resident, {late:.1} at ten times the length"
            );
            at_most(&format!("{mode:?}, {process}: times as much memory"), late / early, 1.1);
        }
    }
}

pub fn many_threads(bench: &Bench) {
    let threads = bench.size(THREADS).to_string();
    let throng = compile("gcc -O2 -pthread bench/throng.c");
    println!("{threads} threads that each call all of 40,000 functions:");
    at_most("MB added, patched code aside", added_mb(bench, &[&throng, &threads]), 64.0);
    println!("node, which has far more functions, with {threads} workers:");
    added_mb(bench, &["node", &source("bench/workers.js"), &threads]);
}

/// The program prints its pid once it has done its work, and then waits.
fn added_mb(bench: &Bench, program: &[&str]) -> f64 {
    let sandbox = &bench.sandbox;
    bench.clear();
    let mut alone = sandbox.command(program).start();
    let [data_before, code_before] = resident_mb(alone.line().parse().unwrap());
    assert_eq!(alone.finish().status, 0);

    let mut traced = sandbox.record(&[], TRACE, program).start();
    let [data, code] = resident_mb(traced.line().parse().unwrap());
    let collector = sandbox.collector().status().unwrap().vmrss.unwrap() as f64 * 1024.0 / 1e6;
    assert_eq!(traced.finish().status, 0);
    reap_orphans();
    let (added, added_code) = (data - data_before, code - code_before);
    println!("  {added:.1} MB more resident, and {added_code:.1} of code and stubs");
    println!("  The collector has {collector:.0} MB, with what it shares with the program.");
    added
}

/// All but the code that may be patched, and that code. vtop's own library is part of the first.
fn resident_mb(pid: i32) -> [f64; 2] {
    let maps = Process::new(pid).unwrap().smaps().unwrap();
    let is_code = |map: &MemoryMap| {
        let is_vtops = matches!(&map.pathname, MMapPath::Path(it) if it.ends_with("libvtop.so"));
        map.perms.contains(MMPermissions::EXECUTE) && !is_vtops
    };
    [false, true].map(|wanted| {
        let chosen = maps.iter().filter(|map| is_code(map) == wanted);
        chosen.map(|map| map.extension.map["Rss"]).sum::<u64>() as f64 / 1e6
    })
}
