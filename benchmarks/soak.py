"""Whether memviz's own memory levels off: `python benchmarks/soak.py [MILLIONS OF EVENTS]`.

The work holds little at any time, but its sizes, threads, buffers, pools, marks and code are ever
new. It is recorded and scraped throughout, and summarised ten times. The figure is all that the
process has resident beyond a Python that has imported NumPy, the work's own included. Needs Linux.
"""

import gc
import itertools
import os
import random
import resource
import statistics
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


BARE_MB = resident_mb()

from timing import recorded, scraped  # noqa: E402

import memviz  # noqa: E402
from memviz.capture.recorder import RECORDER  # noqa: E402

LIVE_BLOCKS = 1000
LINES_IN_A_BATCH = 50
GENERATED = """
def step_{n}(work, depth):
    return step_{n}(work, depth - 1) if depth else (work(), np.empty(1))
"""


class Work:
    """It keeps its own account, for the ledger to be checked against."""

    def __init__(self, watch: memviz.Watch) -> None:
        self.watch, self.chance, self.numbers = watch, random.Random(0), itertools.count()
        self.device = memviz.HostDevice(2**34)
        self.pools = [
            memviz.ArenaPool(self.device, name="arena", init_bytes=2**26),
            memviz.BucketPool(self.device, name="buckets"),
        ]
        self.live = [(pool, pool.allocate(1)) for pool in self.pools * (LIVE_BLOCKS // 2)]
        self.allocations = Counter(pool.name for pool, _ in self.live)
        self.array = np.empty(0)

    def churn(self) -> None:
        for _ in range(25):
            index = self.chance.randrange(LIVE_BLOCKS)
            pool, block = self.live[index]
            pool.free(block)
            self.live[index] = pool, pool.allocate(1 + int(2 ** self.chance.uniform(0, 13)))
            self.allocations[pool.name] += 1
        self.array = np.empty(self.chance.randrange(1, 2**13), "uint8")

    def batch(self) -> None:
        for _ in range(LINES_IN_A_BATCH):
            n, names = next(self.numbers), {"np": np}
            exec(compile(GENERATED.format(n=n), f"/generated/module_{n}.py", "exec"), names)
            names[f"step_{n}"](self.churn, self.chance.randrange(40))
            names.clear()
            self.watch.mark(f"mark {n}")
        for part in range(5):
            buffer = memviz.SyncedMemory(1 + n % 999, name=f"buffer {n}.{part}", device=self.device)
            buffer.mutable_cpu_data(), buffer.gpu_data()
        passing = memviz.CuPyPool(self.device, name=f"pool {n}")
        passing.free(passing.allocate(n))
        with suppress(memviz.OutOfMemoryError):
            passing.allocate(2**40)
        self.pools[1].release_cached()

    def check(self) -> None:
        summary = self.watch.summary()
        told = {pool.name: pool for pool in summary.pools}
        for pool in self.pools:
            blocks = [block for owner, block in self.live if owner is pool]
            ledger, in_use = told[pool.name], sum(block.size_bytes for block in blocks)
            assert ledger.requested_bytes == sum(block.nbytes for block in blocks)
            assert ledger.in_use_bytes == in_use
            assert ledger.reserved_bytes == pool.stats().reserved_bytes
            assert ledger.allocations == self.allocations[pool.name] == ledger.frees + len(blocks)
            sites = [site for site in summary.sites if site.pool == pool.name]
            assert sum(site.in_use_bytes for site in sites) == in_use
            assert sum(site.at_peak_bytes for site in sites) == ledger.peak_in_use_bytes
        assert told["numpy"].in_use_bytes == self.array.nbytes


def main(events: int) -> None:
    with memviz.watch("numpy") as watch, recorded(watch, 2**26), scraped(watch):
        work = Work(watch)
        for tenth in range(1, 11):
            sizes = []
            while RECORDER.history.cursor < events * tenth // 10:
                (thread := threading.Thread(target=work.batch)).start()
                thread.join()
                sizes.append(resident_mb() - BARE_MB)
            work.check()
            gc.collect()
            print(
                f"{RECORDER.history.cursor:>13,} events, {next(work.numbers):>9,} functions: "
                f"median {statistics.median(sizes):.0f} MB, at most {max(sizes):.0f} MB, "
                f"{sys.getallocatedblocks():,} Python objects",
                flush=True,
            )
        most_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6 - BARE_MB
    print(f"The ledger was exact each time. Within a summary it reached {most_mb:.0f} MB.")


if __name__ == "__main__":
    main(round(float(sys.argv[1]) * 1e6) if sys.argv[1:] else 100_000_000)
