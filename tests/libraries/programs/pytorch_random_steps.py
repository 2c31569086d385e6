"""Random programs whose entries are now and then lost stay exact, and replay alike."""

# ruff: noqa: B023 (each lambda is called in the turn of the loop that makes it)

import random

import memviz
from tests.support.live import agree, churn, empty, fails, frame_of, pool_of, sites_of

import torch
from memviz.api.recording import Recording
from memviz.libraries.pytorch import _native, source


def unseen(steps):
    agree(watch)
    with source._watching.allocator._lock:  # or the sampler could look in the middle
        _native.set_tracking(False)
        live.extend(empty(size) for size in range(1, steps + 1))
        _native.set_tracking(True, True)
        source._watching.allocator._tracking._doubts = 0
    assert pool_of(watch).in_use_bytes == torch.cuda.memory_allocated()


live, gaps = [empty(1)], 0
for seed in range(40):
    chance = random.Random(seed)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    watch = memviz.watch("pytorch")
    replayed = watch.data.freeze()
    for _ in range(20):
        chance.choice(
            [
                lambda: churn(chance.choice([3, 30, 300]), live, chance.random()),
                lambda: churn(10, [], chance.random(), most=27),
                lambda: fails(torch.cuda.OutOfMemoryError, empty, 2**40),
                torch.cuda.empty_cache,
                lambda: frame_of(watch),
                lambda: agree(watch),
                lambda: churn(1, live) or unseen(3),
            ]
        )()
    gaps += agree(watch).gaps
    watch.stop()
    replayed.names = watch.data.freeze().names
    for piece in watch.data.freeze().pieces:
        replayed.replay(piece)
    again = Recording(replayed, "")
    assert (pool_of(again).gaps, sites_of(again)) == (pool_of(watch).gaps, sites_of(watch))
    agree(again)
    assert watch.to_pandas().time_ns.is_monotonic_increasing
assert gaps > 10
