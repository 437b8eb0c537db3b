"""PyTorch work for a real GPU. `workload.py MODE [profiled]` prints what it measured, as JSON."""

import collections
import contextlib
import json
import sys
import time

import torch
from torch.profiler import ProfilerActivity, profile


def profiler(is_wanted):
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    return profile(activities=activities) if is_wanted else contextlib.nullcontext()


def training_step(width, layers, batch, length):
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randn(batch, length, width, device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def known(is_profiled):
    """The same kernels in every run. With a profiler, what that has seen of them."""
    torch.manual_seed(1)
    with profiler(is_profiled) as recorded:
        step = training_step(512, 2, 16, 256)
        for _ in range(5):
            with torch.cuda.nvtx.range("step"):
                step()
        matrix = torch.ones(8192, 8192, device="cuda", dtype=torch.bfloat16)
        with torch.cuda.nvtx.range("products"):
            for _ in range(20):
                matrix @ matrix
        batches = torch.utils.data.DataLoader(torch.ones(64, 1024), 8, num_workers=2)
        total = sum(batch.cuda().sum().item() for batch in batches)
    kernels = collections.defaultdict(lambda: [0, 0])
    for event in recorded.profiler.kineto_results.events() if recorded else []:
        if event.device_type().name == "CUDA" and not event.is_user_annotation():
            kernels[event.name()][0] += 1
            kernels[event.name()][1] += event.duration_ns()
    return {"total": total, "kernels": kernels}


def late(is_profiled):
    """The profiler starts after the GPU has been used."""
    torch.ones(8, device="cuda").sum().item()
    with profiler(is_profiled) as recorded:
        torch.cuda._sleep(100_000_000)
        torch.cuda.synchronize()
    events = recorded.profiler.kineto_results.events()
    return [event.duration_ns() for event in events if event.device_type().name == "CUDA"]


def timed(is_profiled):
    """The median nanoseconds of each kind of work."""
    value = torch.zeros(1, device="cuda")
    work = {
        "launch": (lambda: value.add_(1), 2000),
        "step": (training_step(1024, 12, 32, 512), 2),
        "small step": (training_step(256, 4, 8, 64), 10),
    }
    medians = {}
    for name, (once, count) in work.items():
        times = []
        with profiler(is_profiled):
            for _ in range(11):
                start = time.perf_counter_ns()
                for _ in range(count):
                    once()
                torch.cuda.synchronize()
                times.append((time.perf_counter_ns() - start) / count)
        medians[name] = sorted(times[2:])[4]
    return medians


if __name__ == "__main__":
    mode = {"known": known, "late": late, "timed": timed}[sys.argv[1]]
    print(json.dumps(mode("profiled" in sys.argv)))
