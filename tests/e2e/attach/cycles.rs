//! Attaching again and again, and being killed at it, harms nobody.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};

use super::{Recording, Subject, patched_files};
use crate::harness::{Run, Sandbox, compile, lacks_ptrace, wait_for};

/// After so many cycles, every thread has been through every part of the runtime.
const WARM_UP_SHARE: u32 = 4;
const NOISE_KIB: u64 = 1536;

/// When `body` fails, the reason is mostly in how the program has ended.
fn with_restless(more: &[&str], body: impl FnOnce(&Sandbox, &mut Subject)) {
    let (sandbox, program) = (Sandbox::new(), compile("g++ -O2 -pthread restless.cpp"));
    let library = compile("gcc -O2 -shared -fPIC -DNAME=one plugin.c");
    let mut subject = Subject::start(&sandbox, &[&[&*program, &library], more].concat());
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        body(&sandbox, &mut subject);
        sees_every_chore(&sandbox, &mut subject);
    }));
    subject.end();
    outcome.unwrap();
}

#[track_caller]
pub fn cycle(sandbox: &Sandbox, pid: u32) {
    let arguments = ["record", "--no-trace", "--duration=10ms", "--attach", &pid.to_string()];
    let finished = sandbox.vtop(&arguments).run();
    let is_whole =
        ["are not counted", "Only some", "keeps its"].map(|it| finished.stderr.contains(it));
    assert!(finished.status == 0 && is_whole == [false; 3], "{finished}");
}

/// Its resident and virtual KiB, mappings and descriptors. The least of some looks, since threads
/// and libraries come and go.
fn holdings(pid: u32) -> [u64; 4] {
    let process = Process::new(pid as i32).unwrap();
    let look = |_| {
        std::thread::sleep(Duration::from_millis(3));
        let status = process.status().unwrap();
        let counts = [process.maps().unwrap().len(), process.fd_count().unwrap()];
        [status.vmrss.unwrap(), status.vmsize.unwrap(), counts[0] as u64, counts[1] as u64]
    };
    (0..30).map(look).reduce(|a, b| std::array::from_fn(|at| a[at].min(b[at]))).unwrap()
}

fn survives_cycles(sandbox: &Sandbox, pid: u32, cycles: u32) {
    const MAPPINGS: u64 = 8;
    const AREA_KIB: u64 = 18 << 10;
    let [untouched, before, after] = [0, cycles / WARM_UP_SHARE, cycles - cycles / WARM_UP_SHARE]
        .map(|cycles| {
            (0..cycles).for_each(|_| cycle(sandbox, pid));
            holdings(pid)
        });
    println!(
        "resident KiB, virtual KiB, mappings, descriptors: {untouched:?} {before:?} {after:?}"
    );
    // The addresses of as many areas as were ever in use at once stay reserved, and while the
    // collector waits for a processor, each thread that comes and goes takes another. So the
    // virtual size has a test of its own, with a fixed number of threads.
    let areas = after[1].saturating_sub(before[1]) / AREA_KIB;
    for (at, allowed) in [(0, NOISE_KIB), (2, MAPPINGS + areas), (3, 0)] {
        assert!(after[at] <= before[at] + allowed, "{before:?} {after:?}");
    }
    assert_eq!(patched_files(pid), [""; 0]);
}

#[test]
fn each_attach_takes_over_the_addresses_of_the_last() {
    /// The room for the threads' frames may have to grow.
    const ROOM_KIB: u64 = 256;
    if lacks_ptrace() {
        return;
    }
    let sandbox = Sandbox::new();
    let mut crowd = Subject::start(&sandbox, &[&compile("gcc -O2 -pthread crowd.c"), "4"]);
    let sizes = ["a", "b", "c"].map(|round| {
        for (kind, options) in [("some", &[][..]), ("all", &["--all"])] {
            let trace = format!("{round}-{kind}");
            let recording = Recording::begin(&sandbox, crowd.pid, &trace, options);
            crowd.program.ask("");
            assert_eq!(recording.end().calls("work"), 4);
        }
        holdings(crowd.pid)[1]
    });
    println!("virtual KiB: {sizes:?}");
    assert!(sizes.iter().all(|&size| size <= sizes[0] + ROOM_KIB), "{sizes:?}");
    crowd.end();
}

fn restless_cycles(cycles: u32) {
    with_restless(&[], |sandbox, program| {
        program.program.ask("");
        survives_cycles(sandbox, program.pid, cycles);
    });
}

fn sees_every_chore(sandbox: &Sandbox, program: &mut Subject) {
    let report = program.record(sandbox, "trace", &[""]);
    for name in ["allocates", "descend", "sleeps", "who", "twice", "handle", "malloc"] {
        assert!(report.calls(name) > 0, "{name}: {:?}", report.notices);
    }
    let threads = report.threads.iter().filter(|it| it.pid == program.pid && it.idle_ns > 0);
    assert!(threads.count() >= 11, "{:?}", report.threads);
    assert_eq!(patched_files(program.pid), [""; 0]);
}

#[test]
fn a_restless_program() {
    if !lacks_ptrace() {
        restless_cycles(24);
    }
}

#[test]
#[ignore = "scripts/test --full"]
fn a_thousand_cycles() {
    restless_cycles(1000);
}

fn kills(rounds: u32) {
    with_restless(&["the tracer may die"], |sandbox, program| kill_often(sandbox, program, rounds));
}

/// Kills the collector while it has threads stopped, for the nth time in its life.
pub fn kill_often(sandbox: &Sandbox, program: &mut Subject, rounds: u32) {
    let process = Process::new(program.pid as i32).unwrap();
    let arguments =
        ["record", "--no-trace", "--duration=1ms", "--attach", &program.pid.to_string()];
    let mut killed = 0;
    for round in 0..rounds {
        let vtop = sandbox.vtop(&arguments).start();
        let own = Process::new(vtop.pid() as i32).unwrap();
        let lives = || own.stat().is_ok_and(|stat| stat.state != 'Z');
        let until = |is_traced: bool| {
            while lives() && (process.status().unwrap().tracerpid != 0) != is_traced {
                std::thread::yield_now();
            }
        };
        (0..round % 4).for_each(|_| [true, false].into_iter().for_each(until));
        until(true);
        let children = own.task_main_thread().and_then(|task| task.children()).unwrap_or_default();
        std::thread::sleep(Duration::from_micros(u64::from(round) * 379 % 2500));
        // Its parent never waits for it, so the id is still its own while that lives.
        for &collector in children.iter().filter(|_| lives()) {
            killed += u32::from(
                kill_process(Pid::from_raw(collector as i32).unwrap(), Signal::KILL).is_ok(),
            );
        }
        vtop.finish();
        if round % 4 == 0 {
            program.program.ask("");
        }
    }
    println!("{killed} of {rounds} collectors were killed");
    assert!(killed > 0);
    sandbox.wait_for_collectors();
}

#[test]
fn a_killed_collector() {
    if !lacks_ptrace() {
        kills(24);
    }
}

#[test]
#[ignore = "scripts/test --full"]
fn a_thousand_killed_collectors() {
    kills(1000);
}

struct Server {
    script: &'static str,
    /// It serves from its only child.
    has_worker: bool,
    request: &'static str,
    answer: &'static str,
    function: &'static str,
}

const GET: &str = "GET /page HTTP/1.0\r\n\r\n";
const SERVERS: [Server; 3] = [
    Server {
        script: "exec redis-server --bind 127.0.0.1 --port $PORT --save '' > log",
        has_worker: false,
        request: "SET key served\r\nGET key\r\nQUIT\r\n",
        answer: "served\r\n+OK\r\n",
        function: "processCommand",
    },
    Server {
        script: "echo \"daemon off; pid pid; user $(id -un) $(id -gn); events {}
                 http { access_log off; $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
                        server { listen 127.0.0.1:$PORT; root .; } }\" > config
                 exec nginx -p $PWD -c config -e log",
        has_worker: true,
        request: GET,
        answer: "\r\n\r\nserved\n",
        function: "ngx_http_finalize_request",
    },
    Server {
        script: "exec python3 -m http.server --bind 127.0.0.1 $PORT > /dev/null 2>&1",
        has_worker: false,
        request: GET,
        answer: "\r\n\r\nserved\n",
        function: "_PyEval_EvalFrameDefault",
    },
];

/// Ends the load also when a check fails.
struct Flag<'a>(&'a AtomicBool);

impl Drop for Flag<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn serves_throughout(server: &Server, cycles: u32) {
    let sandbox = Sandbox::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let script = format!("PORT={}; echo served > page; {}", address.port(), server.script);
    let running = sandbox.shell(&script).start();
    let request = || -> std::io::Result<bool> {
        let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
        stream.write_all(server.request.as_bytes())?;
        stream.read_to_string(&mut answer).map(|_| answer.ends_with(server.answer))
    };
    wait_for("the server", || request().ok());
    let master = Process::new(running.pid() as i32).unwrap().task_main_thread().unwrap();
    let pid = if server.has_worker { master.children().unwrap()[0] } else { running.pid() };

    let (is_over, served) = (AtomicBool::new(false), AtomicU64::new(0));
    let load = || {
        while !is_over.load(Relaxed) {
            assert!(request().expect("a request failed"));
            served.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let half = || {
        is_over.store(false, Relaxed);
        std::thread::scope(|scope| {
            let _flag = Flag(&is_over);
            (0..3).for_each(|_| drop(scope.spawn(load)));
            (0..cycles / 2).for_each(|_| cycle(&sandbox, pid));
        });
        holdings(pid)
    };
    let (before, after) = (half(), half());
    let recording = Recording::begin(&sandbox, pid, "trace", &[]);
    assert!(request().unwrap());
    assert!(recording.end().calls(server.function) > 0);
    println!(
        "{}: {served:?} requests; KiB, mappings, descriptors: {before:?} {after:?}",
        server.function
    );
    assert!(after[0] <= before[0] + NOISE_KIB && after[3] <= before[3], "{before:?} {after:?}");
    assert_eq!(patched_files(pid), [""; 0]);
}

#[test]
fn servers_under_load() {
    if !lacks_ptrace() {
        SERVERS.iter().for_each(|server| serves_throughout(server, 4));
    }
}

#[test]
#[ignore = "scripts/test --full"]
fn a_thousand_cycles_on_redis() {
    serves_throughout(&SERVERS[0], 1000);
}

#[test]
#[ignore = "scripts/test --full"]
fn a_thousand_cycles_on_nginx() {
    serves_throughout(&SERVERS[1], 1000);
}

#[test]
#[ignore = "scripts/test --full"]
fn a_thousand_cycles_on_python() {
    serves_throughout(&SERVERS[2], 1000);
}
