"""Replays beside the libraries' real allocators, request by request."""

import contextlib
import random

import pytest

import memviz
from tests.support.tools import MiB

pytestmark = pytest.mark.slow

CHURN = """
    import contextlib, random, torch
    from memviz.whatif import predict

    def churn(seed, *, flushes=False, waits=True, pool=None):
        chance, live = random.Random(seed), []
        for step in range(500):
            private = pool and chance.random() < 0.3
            with torch.cuda.stream(chance.choice(streams)):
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
        return list(zip(rows["size_bytes"], rows["pool_reserved_bytes"]))

    def replayed(run, **more):
        return next(c for c in run.what_if(**more).candidates if c.is_recorded)

    predict.FEWEST_REPLAYS = 10**9
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
"""


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "expandable_segments:True",
        "max_split_size_mb:32,max_non_split_rounding_mb:64",
        "roundup_power2_divisions:[4:2,32:8,>:4],large_segment_size_mb:32",
    ],
)
def test_pytorch_and_its_model_place_every_block_alike(cuda, settings):
    code = """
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
    """
    cuda(CHURN + code, PYTORCH_CUDA_ALLOC_CONF=settings, FAKE_BUSY="1")


def test_a_live_watch_predicts_a_rerun_with_the_line_that_it_advises(cuda):
    work = """
    import torch

    def work():
        kept = []
        for step in range(1, 30):
            x = empty(step * 5 * MiB)
            kept.append(empty(2 * MiB))
            del x
    """
    code = """
    import os
    watch = memviz.watch()
    work()
    result = watch.what_if()
    assert result.baselines[0].replay_error_bytes == 0
    outside = result.baselines[0].outside_bytes  # a real NVML may not name a container's process
    assert outside is not None or "FAKED_DRIVER" not in os.environ
    assert ("outside the pools" in str(result)) == (outside is not None)
    print(result.advice.line, torch.cuda.max_memory_reserved() - result.advice.saving_bytes)
    """
    _, assignment, predicted = cuda(work + code).stdout.split()
    rerun = work + "work()\n    print(torch.cuda.max_memory_reserved())"
    assert cuda(rerun, **dict([assignment.split("=")])).stdout.strip() == predicted


def test_a_loop_that_empties_the_cache_itself_is_not_taken_to_be_capped(cuda):
    cuda("""
    import torch
    torch.cuda.init()
    watch = memviz.watch()
    for size in [40] * 10 + list(range(40, 80, 2)):
        empty(size * MiB)
        torch.cuda.empty_cache()
    result = watch.what_if("pytorch")
    assert (result.baselines[0].capacity_bytes, result.candidates[0].flushes) == (None, 0)
    assert result.candidates[0].peak_reserved_bytes == torch.cuda.max_memory_reserved()
    assert not [f for f in watch.summary().findings if f.kind == "flush_thrash"]
    """)


@pytest.mark.parametrize("limit", [0, 24 * MiB])
def test_cupy_and_its_model_reserve_alike_on_streams_and_at_a_limit(cp, limit):
    chance, live, totals = random.Random(0), [], []
    pool, streams = cp.get_default_memory_pool(), [cp.cuda.Stream.null, cp.cuda.Stream()]
    pool.set_limit(limit)
    with memviz.watch("cupy") as watch:
        for step in range(600):
            size = 512 * int(2 ** chance.uniform(0, 13))
            with chance.choice(streams), contextlib.suppress(MemoryError):
                live.append(cp.empty(size, "uint8"))
                totals.append(pool.total_bytes())
            if len(live) > 30:
                del live[chance.randrange(len(live))]
            if step == 300:
                pool.free_all_blocks()
    (own,) = watch.what_if("cupy", pool="cupy").candidates
    events = own.open().to_pandas()
    assert list(events[events["kind"] == "allocate"]["pool_reserved_bytes"]) == totals
    assert (own.is_recorded, own.flushes > 0) == (True, limit > 0)
