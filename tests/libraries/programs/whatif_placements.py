"""PyTorch and its model place every block alike."""

import os

import memviz
from tests.support.live import MiB, empty

import contextlib
import random
import torch
from memviz.whatif import predict


def churn(seed, *, flushes=False, waits=True, pool=None):
    chance, live = random.Random(seed), []
    for step in range(500):
        private = pool and chance.random() < 0.3
        with torch.cuda.stream(chance.choice(streams)):  # noqa: SIM117
            with torch.cuda.use_mem_pool(pool) if private else contextlib.nullcontext():
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    live.append(empty(int(2 ** chance.uniform(14, 27))))
        if len(live) > 40:
            block = live.pop(chance.randrange(len(live)))
            if waits:
                block.record_stream(chance.choice(streams))
            del block
        if flushes and step % 170 == 169:
            torch.cuda.empty_cache()
    return live


def cap(nbytes):
    torch.cuda.set_per_process_memory_fraction((nbytes + 0.5) / torch.cuda.mem_get_info()[1])


def placements(run):
    events = run.to_pandas()
    rows = events[(events["kind"] == "allocate") & (events["pool"] == "pytorch")]
    return list(zip(rows["size_bytes"], rows["pool_reserved_bytes"], strict=True))


def replayed(run, **more):
    return next(c for c in run.what_if(**more).candidates if c.is_recorded)


predict.FEWEST_REPLAYS = 10**9
streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
for seed, capacity, private in [(0, 0, False), (1, 0, True), (2, 500, False), (3, 700, False)]:
    if capacity:
        cap(capacity * MiB)
    torch.cuda.memory._record_memory_history(stacks="python")
    pool = torch.cuda.MemPool() if private else None
    # A trace can't tell whether the release of an oversize block waited for other streams.
    waits = "max_split" not in os.environ["PYTORCH_CUDA_ALLOC_CONF"]
    live = churn(seed, flushes=seed % 2 == 0, waits=waits, pool=pool)
    recording = memviz.open(torch.cuda.memory._snapshot())
    torch.cuda.memory._record_memory_history(None)
    own = replayed(recording, capacity_bytes=capacity * MiB or None)
    assert placements(own.open()) == placements(recording), seed
    assert (own.replay_error_bytes, own.flushes > 0) == (0, capacity > 0), seed
    del live, pool
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
