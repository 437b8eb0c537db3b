#!/usr/bin/env python3
"""Checks and times vtop on a real GPU: `check.py VTOP [CHECK...]`. It needs nvcc and PyTorch."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent
VTOP = os.path.abspath(sys.argv[1])
TORCH = [sys.executable, str(HERE / "workload.py")]
BYTES = 4 << 20
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{command} ended with {done.returncode}\n{done.stderr[-3000:]}"
    return done.stdout


def new_trace():
    return tempfile.mkdtemp(dir=".")


def record(*command, options=()):
    """What the program printed, and vtop's report."""
    trace = new_trace()
    printed = run(VTOP, "record", *options, "-o", trace, "--", *command)
    report = json.loads(run(VTOP, "report", trace, "--format", "json"))
    return printed and json.loads(printed), report


def named(items, name):
    found = [item for item in items if item["name"].split("(")[0] == name]
    assert len(found) == 1, f"{name} is among {[item['name'] for item in items][:40]}"
    return found[0]


def on_gpu(report):
    return [region for region in report["regions"] if region["group"].startswith("GPU")]


def calls(report, name):
    return sum(it["calls"] for it in on_gpu(report) if it["name"].split("(")[0] == name)


def assert_equal(found, expected):
    assert found == expected, f"{found} is not {expected}"


def assert_whole(report):
    gpu = report["gpu"]
    assert_equal((gpu["problem"], gpu["dropped_records"], report["lost_events"]), (None, 0, 0))


def assert_near(what, found, expected, share):
    print(f"  {what}: {found:.0f} against {expected:.0f}, {found / expected - 1:+.2%}")
    assert abs(found / expected - 1) <= share


class Obedient:
    """`workload.cu`, carrying out one line at a time."""

    def __init__(self, *launcher):
        pipe = subprocess.PIPE
        command = [*launcher, "./static", "obey"]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.pid = self.process.stdout.readline().strip()

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def tell(self, line):
        self.send(line)
        assert self.process.stdout.readline()

    def ctl(self, action):
        return run(VTOP, "ctl", self.pid, action)

    def snapshot(self):
        return json.loads(self.ctl("snapshot"))

    def close(self):
        self.process.communicate(timeout=30)
        assert_equal(self.process.returncode, 0)


def obedient(*options):
    return contextlib.closing(Obedient(VTOP, "record", *options, "-o", new_trace(), "--"))


@check
def counts_and_times():
    for program in ["./static", "./shared"]:
        printed, report = record(program, "known")
        assert_whole(report)
        expected = {"axpy": 2000, "void node<1>": 10, "void node<2>": 10, "spin": 2, "memset": 1}
        expected |= {"memcpy HtoD": 7, "memcpy DtoH pageable": 3}
        assert_equal({it["name"].split("(")[0]: it["calls"] for it in on_gpu(report)}, expected)
        assert_near("a kernel's ns", named(on_gpu(report), "spin")["max_ns"], printed["spin_ns"], 0.02)
        work = report["gpu"]["work"]
        assert_equal(named(work, "memcpy HtoD")["bytes"], 7 * BYTES)
        assert_equal(named(work, "memcpy DtoH pageable")["bytes"], 3 * BYTES)
        assert_equal(named(work, "void node<2>")["graph_nodes"], 10)
        axpy = named(work, "axpy")
        assert_equal([axpy["grid"], axpy["block"], axpy["shared_bytes"]], [[4096, 1, 1], [256, 1, 1], 1536])
        assert_equal([(it["region"][:5], it["count"]) for it in axpy["launches"]], [("feed(", 2000)])
        copies = [{"call": "cudaMemcpy", "region": "transfers", "count": 7}]
        assert_equal(named(work, "memcpy HtoD")["launches"], copies)
        waits = named(report["regions"], "cudaDeviceSynchronize")["blocked_ns"]["gpu"]
        assert_near("idle ns in a synchronize", waits, printed["spin_ns"], 0.1)
        assert named(report["counters"], "gpu0-allocated")["max"] >= 2 * BYTES
        threads = [thread["name"] for thread in report["threads"]]
        assert not [name for name in threads if name == "vtop" or "cupti" in name.lower()], threads


@check
def every_way_to_end():
    for ending in ["return", "_exit", "reset", "unsynchronized"]:
        _, report = record("./static", ending)
        assert_whole(report)
        assert_equal((ending, calls(report, "spin")), (ending, 100))


@check
def pause_and_reset():
    with obedient() as program:
        for done in range(1, 4):
            program.tell("spin 10 1")
            program.tell("graph 5 0")
            program.ctl("pause")
            program.tell("spin 77 1")
            program.tell("graph 77 0")
            program.ctl("resume")
            report = program.snapshot()
            assert_equal([calls(report, "spin"), calls(report, "void node<1>")], [10 * done, 5 * done])
        program.ctl("reset")
        program.tell("spin 3 1")
        assert_equal(calls(program.snapshot(), "spin"), 3)


@check
def lag_and_idle_rate():
    with obedient() as program:
        for count, us in [(30_000, 100), (600, 5000), (30, 100_000)]:
            program.send(f"spin {count} {us}")
            lags = []
            for _ in range(5):
                time.sleep(0.45)
                report = program.snapshot()
                known_ns = report["gpu"]["devices"][0]["known_until_ns"]
                lags.append((report["start_ns"] + report["elapsed_ns"] - known_ns) / 1e6)
            program.process.stdout.readline()
            print(f"  behind a GPU that is full of {us} us kernels: {max(lags):.0f} ms")
            assert max(lags) < 250
        program.ctl("reset")
        program.tell("starve 50 10000")
        idle = program.snapshot()["gpu"]["devices"][0]["idle_rate"]
        print(f"  idle rate: {idle:.3f} against 0.75")
        assert abs(idle - 0.75) < 0.03


@check
def status_and_metrics():
    metric = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"
    with obedient(f"--gpu-metrics={metric}") as program:
        program.tell("spin 600 5000")
        report = program.snapshot()
    print("  " + ", ".join(f"{it['name']} {it['max']}" for it in report["counters"] if it["group"] == "gpu"))
    assert_equal(calls(report, "spin"), 600)
    total = run("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits").split()[0]
    assert_near("MiB", named(report["counters"], "gpu0-memory-total")["last"] / 2**20, int(total), 0.01)
    assert named(report["counters"], "gpu0-utilization")["max"] > 90
    refusals = [it for it in report["notices"] if "hardware metrics" in it]
    if any("root" in it or "virtual GPU" in it for it in refusals):
        print(f"  SKIPPED: {refusals}")
    else:
        assert_equal(refusals, [])
        # One multiprocessor is busy.
        assert 0 < named(report["counters"], f"gpu0-{metric}")["max"] < 10


@check
def attach():
    with contextlib.closing(Obedient()) as program:
        for _ in range(2):
            trace = new_trace()
            command = [VTOP, "record", "--attach", program.pid, "-o", trace]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as recorder:
                time.sleep(3)
                program.tell("spin 25 1")
                program.ctl("detach")
                recorder.wait(timeout=30)
            assert_equal(calls(json.loads(run(VTOP, "report", trace, "--format", "json")), "spin"), 25)
            program.tell("spin 25 1")


@check
def same_as_torch_profiler():
    seen = json.loads(run(*TORCH, "known", "profiled"))
    printed, report = record(*TORCH, "known")
    assert_whole(report)
    assert_equal(printed["total"], seen["total"])
    theirs = [it for name, it in seen["kernels"].items() if not name.startswith("Mem")]
    ours = [[it["calls"], it["total_ns"]] for it in on_gpu(report) if it["group"] == "GPU"]
    assert_equal(sorted(count for count, _ in ours), sorted(count for count, _ in theirs))
    all_calls = sum(count for count, _ in seen["kernels"].values())
    assert_equal(sum(it["calls"] for it in on_gpu(report)), all_calls)
    print(f"  {all_calls} kernels and copies")
    assert_near("all kernels' ns", sum(ns for _, ns in ours), sum(ns for _, ns in theirs), 0.02)
    assert_equal(named(report["regions"], "step")["calls"], 5)
    launches = [launch for work in report["gpu"]["work"] for launch in work["launches"]]
    assert_equal(sum(launch["count"] for launch in launches), all_calls)


@check
def torch_profiler_under_vtop():
    alone = json.loads(run(*TORCH, "late", "profiled"))
    printed, report = record(*TORCH, "late", "profiled")
    assert_equal(len(printed), len(alone))
    assert_near("the profiler's ns", max(printed), max(alone), 0.1)
    assert "uses CUPTI itself" in report["gpu"]["problem"]
    assert on_gpu(report)


@check
def overhead():
    rounds = []
    for _ in range(3):
        alone, (traced, report) = json.loads(run(*TORCH, "timed")), record(*TORCH, "timed")
        assert_whole(report)
        profiled = json.loads(run(*TORCH, "timed", "profiled"))
        alone["C++ launch"] = json.loads(run("./static", "launches"))["launch_ns"]
        traced["C++ launch"] = record("./static", "launches")[0]["launch_ns"]
        rounds.append((alone, traced, profiled))
    added = {}
    for name in rounds[0][0]:
        alone = statistics.median(it[0][name] for it in rounds)
        ratios = [[it[side][name] / it[0][name] for it in rounds if name in it[side]] for side in (1, 2)]
        added[name] = [statistics.median(it) - 1 for it in ratios if it]
        tools = zip(["vtop", "torch.profiler"], added[name])
        costs = "".join(f"; {tool} {1 + it:.3f}x, {it * alone / 1e3:+.2f} us" for tool, it in tools)
        print(f"  {name}: {alone / 1e3:.2f} us alone{costs}")
    assert added["step"][0] <= 0.03
    assert added["launch"][0] <= added["launch"][1] / 2


def main():
    print(run("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"), end="")
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    shared = ["-O2", "-cudart=shared", "-Xlinker", f"-rpath={toolkit}/lib64"]
    builds = [
        subprocess.Popen(["nvcc", "-arch=native", *flags, "-o", name, HERE / "workload.cu"])
        for name, flags in [("static", []), ("shared", shared)]
    ]
    failed = [build.args for build in builds if build.wait()]
    for function in CHECKS:
        if function.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            print(function.__name__, flush=True)
            start = time.monotonic()
            try:
                function()
            except Exception:
                traceback.print_exc(file=sys.stdout)
                failed.append(function.__name__)
            print(f"  took {time.monotonic() - start:.0f} s", flush=True)
    print(f"FAILED: {failed}" if failed else "All passed.")
    return bool(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        sys.exit(main())
