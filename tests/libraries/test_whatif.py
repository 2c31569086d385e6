"""Replays beside the libraries' real allocators, request by request."""

import contextlib
import random
from pathlib import Path

import pytest

import memviz
from tests.support.tools import MiB

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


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
    cuda(PROGRAMS / "whatif_placements.py", PYTORCH_CUDA_ALLOC_CONF=settings, FAKE_BUSY="1")


def test_a_live_watch_predicts_a_rerun_with_the_line_that_it_advises(cuda):
    _, assignment, predicted = cuda(PROGRAMS / "whatif_advice.py").stdout.split()
    rerun = cuda(PROGRAMS / "whatif_work.py", **dict([assignment.split("=")]))
    assert rerun.stdout.strip() == predicted


def test_a_loop_that_empties_the_cache_itself_is_not_taken_to_be_capped(cuda):
    cuda(PROGRAMS / "whatif_emptied_cache.py")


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
