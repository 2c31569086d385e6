"""What `stats()`, `buckets()` and `segments()` say and print."""

import dataclasses

import pytest

import memviz
from tests.support.tools import KiB, here


@pytest.fixture
def arena(host):
    """24 KiB, so a cell of the map is 1 KiB: 4 live, 8 free, 1.5 live, 10.5 free."""
    pool = memviz.ArenaPool(host, init_bytes=24 * KiB, name="work")
    blocks = [pool.allocate(size) for size in (4000, 8 * KiB, 1500)]
    pool.free(blocks[1])
    pool.free(pool.allocate(30 * KiB))
    return pool


def test_stats_print_as_a_table_and_are_frozen(arena):
    assert repr(arena.stats()).splitlines() == [
        "work on host",
        "requested   in use    cached  reserved  hits  misses  hit rate",
        "---------  -------  --------  --------  ----  ------  --------",
        "  5.4 KiB  5.5 KiB  48.5 KiB  54.0 KiB     2       2       50%",
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        arena.stats().hits = 0


def test_buckets_are_size_classes_with_runs_of_free_bytes_as_cached_blocks(arena):
    rows = [
        (b.size_bytes // KiB, b.in_use_blocks, b.cached_bytes, b.hit_rate) for b in arena.buckets()
    ]
    assert rows == [
        (2, 1, 0, 1),
        (4, 1, 0, 0),
        (8, 0, 8 * KiB, 1),
        (16, 0, 10.5 * KiB, None),
        (32, 0, 30 * KiB, 0),
    ]
    assert "≤ 16 KiB" in repr(arena.buckets())


def test_segments_show_a_map_and_what_is_stranded(arena):
    shared, own = sorted(arena.segments(), key=lambda segment: segment.size_bytes)
    assert (shared.stream, shared.cached_bytes) == (None, 18.5 * KiB)
    assert shared.largest_free_bytes == 10.5 * KiB
    assert (own.stream, own.blocks) == (0, ())
    text = repr(arena.segments())
    assert "████░░░░░░░░█▒░░░░░░░░░░" in text
    assert "30.0 KiB is releasable and 18.5 KiB is stranded" in text


def test_a_pools_own_hit_counts_outlast_a_new_watch(host):
    pool = memviz.BucketPool(host)
    for _ in range(3):
        pool.free(pool.allocate(100))
        memviz.watch()
    assert [(bucket.hits, bucket.misses) for bucket in pool.buckets()] == [(2, 1)]


def test_long_tables_say_what_they_leave_out(host):
    pool = memviz.BucketPool(host)
    for size in range(1, 41):
        pool.allocate(size * KiB - 32)
    assert len(pool.buckets()) == len(pool.segments()) == 40
    assert "10 more buckets hold 55.0 KiB" in repr(pool.buckets())
    assert "20 more segments hold 210.0 KiB" in repr(pool.segments())


def test_every_result_has_an_html_table_with_names_escaped(host):
    watch, pool = memviz.watch(), memviz.BucketPool(host, name="<b>pool</b>")
    _, line = pool.allocate(100), here()
    for result in (pool.stats(), pool.buckets(), pool.segments(), watch.summary()):
        assert "<table" in result._repr_html_()
        assert "&lt;b&gt;pool" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
    assert line.rpartition("/")[2] in repr(watch.summary())
