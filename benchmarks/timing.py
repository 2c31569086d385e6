"""Times variants of one loop, interleaved, and prints each as a ratio to the first."""

import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

import memviz
from memviz.capture.background import Repeater
from memviz.job.recording import JobRecording
from memviz.job.runtime import UPDATE_SECONDS

ROUNDS = int(os.environ.get("ROUNDS", "11"))
DEPTH = 25
# Long enough for each turn to pay for one scrape and four writes.
TURN_SECONDS = 1.0

Loop = Callable[[int], object]
"""Takes so many steps."""
Setting = Callable[[], AbstractContextManager[object]]

_SCRAPER = """
import sys, time, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(flush=True)
time.sleep(0.5)
while opener.open(sys.argv[1]).read():
    print(flush=True)
    time.sleep(1)
"""


def has_gpu() -> bool:
    return isinstance(memviz.DirectAllocator().device, memviz.CudaDevice)


def describe_machine() -> str:
    parts = [f"Python {platform.python_version()}", f"NumPy {np.__version__}"]
    parts.append(f"{len(os.sched_getaffinity(0))} cores")
    if has_gpu():
        import cupy

        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        parts += [f"CuPy {cupy.__version__}", name]
    return ", ".join(parts)


@contextmanager
def scraped(watch: memviz.Watch) -> Iterator[None]:
    """By another process, each second, from half a second on."""
    command = [sys.executable, "-S", "-c", _SCRAPER, watch.serve_metrics(port=0).url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as scraper:
        scraper.stdout.readline()
        try:
            yield
            assert scraper.stdout.readline(), "nothing was scraped"
        finally:
            scraper.kill()


@contextmanager
def recorded(watch: memviz.Watch, cap_bytes: int = 2**30) -> Iterator[None]:
    """As by `memviz run -o`."""

    def update() -> None:
        with lock:
            watch.data.refresh("recording")
            recording.update()

    with tempfile.TemporaryDirectory() as folder:
        lock = threading.Lock()
        recording = JobRecording(f"{folder}/run.memviz", cap_bytes, watch.data.window, list)
        recording.begin_as_first(False)
        (updates := Repeater(UPDATE_SECONDS, update, "recording")).start()
        yield
        updates.stop()
        with lock:
            recording.finish()
        assert not recording.failed


@contextmanager
def in_service(library: str, also: Setting = nullcontext) -> Iterator[None]:
    """Full stacks, the ledger, the history, a recording and a scrape each second."""
    with memviz.watch(library, detail="full") as watch, recorded(watch), scraped(watch), also():
        yield
    # A watch that saw nothing would look wonderfully cheap.
    summary = watch.summary()
    assert any(site.allocations for site in summary.sites) or summary.buffers


class Cost(NamedTuple):
    """Of one step."""

    seconds: float
    processor_seconds: float
    """Of all the process's threads."""


def _at_depth(loop: Loop, steps: int, depth: int = DEPTH) -> Cost:
    if depth > 1:
        return _at_depth(loop, steps, depth - 1)
    start, spent = time.perf_counter(), time.process_time()
    loop(steps)
    return Cost((time.perf_counter() - start) / steps, (time.process_time() - spent) / steps)


def _cost_of_a_step(loop: Loop) -> Cost:
    steps = 1
    loop(steps)
    while (seconds := _at_depth(loop, steps).seconds) * steps < TURN_SECONDS / 20:
        steps *= 2
    return _at_depth(loop, round(TURN_SECONDS / seconds))


def compare(title: str, variants: Mapping[str, tuple[Setting, Loop]], rounds: int = ROUNDS) -> None:
    """Each round gives every variant a turn, in a new order."""
    costs: dict[str, list[Cost]] = {name: [] for name in variants}
    for _ in range(rounds):
        for name, (setting, loop) in random.sample(list(variants.items()), len(variants)):
            with setting():
                costs[name].append(_cost_of_a_step(loop))
    baseline = next(iter(costs.values()))
    print(f"\n{title}")
    for name, turns in costs.items():
        ratios, processor_ratios = (np.array(turns) / baseline).T
        low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
        step_us = statistics.median(turn.seconds for turn in turns) * 1e6
        print(
            f"  {name:<38}{step_us:10.2f} µs {median:7.3f}×  (quartiles {low:.3f} to {high:.3f}), "
            f"processor time {statistics.median(processor_ratios):.3f}×"
        )
