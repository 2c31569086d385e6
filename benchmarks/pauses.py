"""The job's longest pause while another thread reads its watch: `python benchmarks/pauses.py`.

The job allocates and frees without rest, and times each step. Python lets a thread keep the GIL for
5 ms, so the first row, of a thread that only computes, is the least that any reader can cause.
A reader's own objects can also set off Python's collector, which then visits the job's new objects.
"""

import gc
import statistics
import threading
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, generate_latest
from timing import describe_machine, recorded
from workloads import many_lines

import memviz
from memviz.views.state.dashboard import DashboardState

ROUNDS = 11


def longest_pause_ms(step: Callable[[], object], reader: Callable[[], object]) -> float:
    thread, longest, last = threading.Thread(target=reader), 0.0, time.perf_counter()
    thread.start()
    while thread.is_alive():
        step()
        last, before = time.perf_counter(), last
        longest = max(longest, last - before)
    return max(longest, time.perf_counter() - last) * 1000


def measure(live_blocks: int) -> None:
    print(f"\n{live_blocks:,} live blocks from 500 lines, with Python's collector off and then on")
    with memviz.watch("numpy") as watch, recorded(watch):
        step, dashboard = many_lines(live_blocks), DashboardState(watch.data)
        for _ in range(live_blocks + 100_000):
            step()
        registry = CollectorRegistry()
        watch.register_metrics(registry)
        readers = {
            "a thread that only computes": lambda: sum(n * n for n in range(10**6)),
            "a scrape": lambda: generate_latest(registry),
            "a frame, with every panel renewed": lambda: dashboard.update(thoroughly=True),
            "a summary": watch.summary,
        }
        for name, reader in readers.items():
            reader()
            row = f"  {name:<38}"
            for set_collector in (gc.disable, gc.enable):
                gc.collect()
                set_collector()
                pauses = [longest_pause_ms(step, reader) for _ in range(ROUNDS)]
                row += f"{statistics.median(pauses):9.1f} ms, at worst {max(pauses):5.1f}"
            print(row)


if __name__ == "__main__":
    print(describe_machine())
    for count in (10_000, 100_000):
        measure(count)
