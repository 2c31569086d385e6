"""How fast each built-in candidate replays, with few free blocks and with many.

Run it as `python benchmarks/replays.py`. Each run makes a row of blocks of random sizes and frees
every other one, which leaves holes that can't merge. It puts new blocks into a third of the holes.
Then it frees one of those at random and asks for another, over and over. Only that churn is timed,
and each allocation and each free is an event.
"""

import random
import statistics
import time

import memviz
from memviz.whatif.devices import QuietDevice
from memviz.whatif.models import model_of
from memviz.whatif.replay import Replay
from memviz.whatif.workload import PARTS, PoolWorkload

EVENTS, ROUNDS = 1_000_000, 5
FREE_BLOCKS = (100, 100_000)
SPECS = (
    "pytorch",
    "pytorch:expandable_segments:True",
    "pytorch:max_split_size_mb:128",
    "pytorch:roundup_power2_divisions:4",
    "cupy",
    "arena",
    "bucket",
    "bucket:round",
    "direct",
)


def recorded(free_blocks):
    """A workload of such a run, and how many of its steps come before the churn."""
    chance = random.Random(0)

    def size():
        return 512 * chance.randint(1, 512)

    with memviz.watch("numpy", history_events=4 * EVENTS) as watch:
        pool = memviz.PyTorchPool(memviz.SimulatedDevice(), name="recorded")
        row = [pool.allocate(size()) for _ in range(3 * free_blocks)]
        for block in row[::2]:
            pool.free(block)
        live = [pool.allocate(size()) for _ in range(free_blocks // 2)]
        before = len(workload_of(watch).requests.steps)
        for _ in range(EVENTS // 2):
            index = chance.randrange(len(live))
            pool.free(live[index])
            live[index] = pool.allocate(size())
    return watch, before


def workload_of(watch):
    playback = watch.data.freeze()
    reading = playback.read(*PARTS)
    return PoolWorkload(playback, reading, next(p for p in reading.pools if p.name == "recorded"))


def churn_seconds(workload, before, spec):
    replay = Replay(
        workload.requests,
        workload.recorded,
        model_of(spec),
        QuietDevice(),
        warm=False,
        blocks=False,
    )
    has_started = replay.start()
    replay._player.play(before, 2**63 - 1)
    start = time.perf_counter()
    outcome = replay.finish(has_started)
    assert outcome.fits
    return time.perf_counter() - start


def main():
    runs = [recorded(count) for count in FREE_BLOCKS]
    workloads = [(workload_of(watch), before) for watch, before in runs]
    print(f"{'million events a second':36}", *(f"{n:>8,} free" for n in FREE_BLOCKS), "  ratio")
    for spec in SPECS:
        rounds = [[churn_seconds(*workload, spec) for workload in workloads] for _ in range(ROUNDS)]
        rates = (EVENTS / 1e6 / statistics.median(times) for times in zip(*rounds, strict=True))
        ratio = statistics.median(many / few for few, many in rounds)
        print(f"{spec:36}", *(f"{rate:13.1f}" for rate in rates), f"{ratio:6.1f}×")
    seconds = []
    for watch, _ in runs:
        start = time.perf_counter()
        workload_of(watch)
        seconds.append(time.perf_counter() - start)
    print(
        f"{'reading the events, once for all':36}", *(f"{EVENTS / 1e6 / s:13.1f}" for s in seconds)
    )


if __name__ == "__main__":
    main()
