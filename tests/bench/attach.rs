//! Attaching to Redis: how soon there are numbers, how long it is stopped, and what is left after.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::figures::{Figure, at_most};
use crate::harness::{Report, Run, Running, Sandbox, compile, wait_for};
use crate::measure::Bench;

/// The interpreter of this script is nearly all calls.
const SCRIPT: &str = "local t = {} for i = 1, ARGV[1] + 0 do t[i % 64] = tostring(i) end";

struct Redis {
    server: Running,
    address: SocketAddr,
}

impl Redis {
    fn start(sandbox: &Sandbox) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let script =
            format!("exec redis-server --bind 127.0.0.1 --port {} --save ''", address.port());
        let server = sandbox.shell(&script).start();
        wait_for("Redis", || TcpStream::connect(address).ok());
        Self { server, address }
    }

    fn ask(stream: &mut TcpStream, command: &str) {
        stream.write_all(command.as_bytes()).unwrap();
        let mut answer = [0; 64];
        assert!(stream.read(&mut answer).unwrap() > 0 && answer[0] != b'-');
    }

    /// The longest that a request took during `work`, in milliseconds. No stop was longer.
    fn longest_wait_ms(&self, work: impl FnOnce()) -> f64 {
        let (is_over, mut stream) =
            (AtomicBool::new(false), TcpStream::connect(self.address).unwrap());
        std::thread::scope(|scope| {
            let pinger = scope.spawn(|| {
                let mut longest = Duration::ZERO;
                while !is_over.load(Relaxed) {
                    let began = Instant::now();
                    Self::ask(&mut stream, "PING\r\n");
                    longest = longest.max(began.elapsed());
                    std::thread::sleep(Duration::from_micros(100));
                }
                longest.as_secs_f64() * 1e3
            });
            work();
            is_over.store(true, Relaxed);
            pinger.join().unwrap()
        })
    }

    /// Its own CPU time for the script.
    fn work_ns(&self, steps: u64) -> f64 {
        let process = Process::new(self.server.pid() as i32).unwrap();
        let mut stream = TcpStream::connect(self.address).unwrap();
        let before = process.schedstat().unwrap().sum_exec_runtime;
        Self::ask(&mut stream, &format!("EVAL \"{SCRIPT}\" 0 {steps}\r\n"));
        Self::ask(&mut stream, "PING\r\n");
        (process.schedstat().unwrap().sum_exec_runtime - before) as f64
    }
}

pub fn redis(bench: &Bench) {
    let (sandbox, steps) = (Sandbox::new(), bench.size(300_000));
    let round = |round| {
        let (redis, untouched) = (Redis::start(&sandbox), Redis::start(&sandbox));
        let pid = redis.server.pid().to_string();
        let vtop = |arguments: &[&str]| {
            let mut vtop = sandbox.vtop(arguments);
            vtop.env("XDG_CACHE_HOME", sandbox.path(&format!("cache-{round}")));
            vtop
        };
        // The first has no plans, and has to load the library.
        let [first, later] = [(); 2].map(|()| {
            let mut numbers_s = 0.0;
            let stop_ms = redis.longest_wait_ms(|| {
                let began = Instant::now();
                let recorder = vtop(&["record", "--no-trace", "--attach", &pid]).start();
                wait_for("numbers", || {
                    let snapshot = vtop(&["ctl", &pid, "snapshot"]).run();
                    let report = (snapshot.status == 0).then(|| Report::parse(&snapshot.stdout))?;
                    (report.calls("processCommand") > 0).then_some(())
                });
                numbers_s = began.elapsed().as_secs_f64();
                vtop(&["ctl", &pid, "detach"]).succeed();
                assert_eq!(recorder.finish().status, 0);
            });
            [numbers_s, stop_ms]
        });
        let pairs = (0..5).map(|_| redis.work_ns(steps) / untouched.work_ns(steps));
        let slowdown = pairs.collect::<Figure>().median;
        let (sleeper, began) = (sandbox.shell("exec sleep 60").start(), Instant::now());
        let pid = sleeper.pid().to_string();
        vtop(&["record", "--no-trace", "--duration=10ms", "--attach", &pid]).succeed();
        let whole_s = began.elapsed().as_secs_f64();
        let mut crowd = sandbox.command(&[&compile("gcc -O2 -pthread crowd.c"), "1000"]).start();
        let pid = crowd.line();
        crowd.ask("");
        vtop(&["record", "--no-trace", "--duration=10ms", "--attach", &pid]).succeed();
        let crowd_ms = crowd.ask("").parse::<f64>().unwrap() / 1e3;
        [first[0], later[0], first[1], later[1], slowdown, whole_s, crowd_ms]
    };
    let rounds: Vec<_> = (0..bench.rounds).map(round).collect();
    let rows = [
        ("seconds to the first numbers, without cached plans", 1.0),
        ("seconds to the first numbers, the next time", 1.0),
        ("longest request in ms, first attach and detach", 20.0),
        ("longest request in ms, the next time", 20.0),
        ("CPU time after detaching, against an untouched Redis", 1.02),
        ("seconds to attach to a program of one thread, and detach", 1.0),
        ("longest stop in ms of a busy thread among 1,000 idle ones", 20.0),
    ];
    for (at, (what, target)) in rows.into_iter().enumerate() {
        let figure: Figure = rounds.iter().map(|round| round[at]).collect();
        println!("{what}: {figure}");
        let worst = rounds.iter().map(|round| round[at]).fold(0.0, f64::max);
        at_most(what, if what.starts_with("longest") { worst } else { figure.median }, target);
    }
}
