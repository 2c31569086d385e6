import pytest

import memviz
from memviz.capture.recorder import RECORDER
from memviz.model.events import Cause, Kind
from tests.support.tools import KiB, MiB, events_since


@pytest.mark.parametrize(
    ("settings", "nbytes", "size"),
    [
        ({}, 1, 33),
        ({}, 1000, 1032),
        ({"rounding": "page"}, 1, 4 * KiB),
        ({"rounding": "page"}, 4097, 8 * KiB),
        ({"rounding": "page"}, 2 * MiB, 2 * MiB),
        ({"rounding": "page"}, 2 * MiB + 1, 4 * MiB),
        ({"rounding": "round"}, 32, 4 * KiB),
        ({"rounding": "round"}, 4097, 8 * KiB),
        ({"rounding": "round"}, 9 * MiB, 16 * MiB),
        ({"rounding": "round"}, 33 * MiB, 48 * MiB),
        ({"rounding": "round", "cutoff": 20}, 2_097_153, 3_145_728),
        ({"rounding": "round", "cutoff": 20}, 3_145_728, 3_145_728),
        ({"rounding": "round", "cutoff": 34}, 33 * MiB, 64 * MiB),
    ],
)
def test_rounding(host, settings, nbytes, size):
    pool = memviz.BucketPool(host, **settings)
    assert pool.allocate(nbytes).size_bytes == size
    assert pool.stats().reserved_bytes == host.capacity_bytes - host.mem_info()[0] == size


def test_reuse_is_last_in_first_out_and_by_exact_size(device):
    pool = memviz.BucketPool(device)
    blocks = [pool.allocate(1000) for _ in range(3)]
    for index in (1, 2, 0):
        pool.free(blocks[index])
    assert pool.allocate(999).address not in {block.address for block in blocks}
    assert [pool.allocate(1000).address for _ in range(3)] == [blocks[i].address for i in (0, 2, 1)]
    assert [(b.size_bytes, b.hits, b.misses) for b in pool.buckets()] == [
        (1031, 0, 1),
        (1032, 3, 3),
    ]


def flushes_after(pool, nbytes):
    cursor = RECORDER.history.cursor
    pool.allocate(nbytes)
    return [(event.code, event.size) for event in events_since(cursor, Kind.FLUSH)]


@pytest.mark.parametrize(("size", "flushes"), [(8000, []), (8001, [(Cause.HEADROOM, 1000)])])
def test_a_miss_that_would_eat_into_the_reserve_flushes_first(size, flushes):
    pool = memviz.BucketPool(memviz.HostDevice(10_000), reserve_percent=10)
    pool.free(pool.allocate(1000 - 32))
    assert flushes_after(pool, size - 32) == flushes


def test_the_reserve_is_not_a_cap():
    pool = memviz.BucketPool(memviz.HostDevice(10_000), reserve_percent=50)
    assert pool.allocate(10_000 - 32).size_bytes == 10_000


def test_a_refusal_flushes_and_tries_once_more():
    class Boastful(memviz.HostDevice):
        def mem_info(self):
            return 10**9, 10**9

    pool = memviz.BucketPool(Boastful(10_000))
    pool.free(pool.allocate(6000))
    assert flushes_after(pool, 7000) == [(Cause.REFUSED, 6032)]


@pytest.mark.parametrize(
    ("variable", "argument", "flushes"), [(None, None, 0), ("30", None, 1), ("30", 5, 0)]
)
def test_the_argument_beats_the_environment(monkeypatch, variable, argument, flushes):
    monkeypatch.setenv("MXNET_GPU_MEM_POOL_RESERVE", variable or "")
    pool = memviz.BucketPool(memviz.HostDevice(10_000), reserve_percent=argument)
    pool.free(pool.allocate(1000 - 32))
    assert len(flushes_after(pool, 8500 - 32)) == flushes


def test_a_direct_free_skips_the_cache(device):
    pool = memviz.BucketPool(device)
    pool.free(pool.allocate(1000), direct=True)
    assert pool.stats().reserved_bytes == 0
    arena = memviz.ArenaPool(device, init_bytes=MiB)
    block = arena.allocate(1000)
    with pytest.raises(ValueError, match="straight to the device"):
        arena.free(block, direct=True)
    arena.free(block)


def test_buckets_past_the_bound_fold_into_other(host):
    pool = memviz.BucketPool(host)
    blocks = [pool.allocate(size) for size in range(1, 5001)]
    *named, other = pool.buckets()
    assert (len(named), other.size_bytes, other.in_use_blocks) == (4096, None, 904)
    for block in blocks:
        pool.free(block)
    assert sum(bucket.cached_bytes for bucket in pool.buckets()) == pool.stats().cached_bytes
    pool.release_cached()
    pool.allocate(9000)
    assert [(b.size_bytes, b.misses) for b in pool.buckets()] == [(9032, 1), (None, 5000)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rounding": "up"}, "rounding must be"),
        ({"cutoff": 19}, "cutoff must be from 20 to 34, not 19"),
        ({"cutoff": 35}, "cutoff must be from 20 to 34, not 35"),
        ({"reserve_percent": 101}, "reserve_percent must be from 0 to 100"),
        ({}, "MXNET_GPU_MEM_POOL_RESERVE must be an integer, not 'lots'"),
    ],
)
def test_bad_settings_are_named(monkeypatch, host, arguments, message):
    monkeypatch.setenv("MXNET_GPU_MEM_POOL_RESERVE", "lots")
    with pytest.raises(ValueError, match=message):
        memviz.BucketPool(host, **arguments)
