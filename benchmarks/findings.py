"""How long all findings take: `python benchmarks/findings.py`.

The run has 500 stacks, 10,000 live blocks, a leak and a failure. It is diagnosed live, and from a
recording.
"""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import memviz

ROUNDS = 7
STACKS, LIVE_BLOCKS = 500, 10_000


def record(events: int) -> memviz.Watch:
    watch = memviz.watch("numpy", history_events=events + 100_000)
    pool = memviz.ArenaPool(memviz.HostDevice(capacity_bytes=2**31), name="work")
    lines = [
        eval(compile("lambda size: pool.allocate(size)", f"layer{n}.py", "eval"), {"pool": pool})
        for n in range(STACKS)
    ]
    live, kept = [lines[n % STACKS](512) for n in range(LIVE_BLOCKS)], []
    for step in range(events // 2):
        pool.free(live[step % LIVE_BLOCKS])
        live[step % LIVE_BLOCKS] = lines[step % STACKS](512 + step % 4096)
        if step % (events // 2000) == 0:
            kept.append(pool.allocate(4096))
    with contextlib.suppress(MemoryError):
        pool.allocate(2**32)
    return watch


def seconds_for(work: Callable[[], memviz.Watch | memviz.Recording]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        findings = work().summary().findings
        times.append(time.perf_counter() - start)
        assert {finding.kind for finding in findings} == {"leak", "out_of_memory"}, findings
    return statistics.median(times)


def measure(events: int, path: Path) -> tuple[float, float]:
    watch = record(events)
    live = seconds_for(lambda: watch)
    watch.save(path, overwrite=True)
    watch.stop()
    return live, seconds_for(lambda: memviz.open(path))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(n, Path(folder, "run.memviz")) for n in (10**6, 10**7))
    for name, few, many in zip(
        ("a live summary", "opening and a summary"), small, large, strict=True
    ):
        print(
            f"{name:<24}a million events {few:.3f} s, ten million {many:.3f} s, {many / few:.1f}×"
        )


if __name__ == "__main__":
    main()
