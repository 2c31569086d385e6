import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memviz
from memviz.capture.recorder import RECORDER
from memviz.model.events import Kind
from tests.support.tools import KiB, MiB, events_since, figures, in_threads


def test_the_initial_size_is_reserved_at_the_first_request(device):
    pool = memviz.ArenaPool(device, init_bytes=MiB)
    assert pool.mem_usage() == (0, 0)
    assert pool.allocate(1).size_bytes == 512
    assert pool.mem_usage() == (MiB - 512, MiB)


def test_the_default_initial_size_is_256_mib_or_the_cap(host):
    for pool, size in [(memviz.ArenaPool(host), 256 * MiB), (memviz.ArenaPool(max_bytes=MiB), MiB)]:
        pool.allocate(1)
        assert pool.mem_usage()[1] == size
        pool.close()


def test_racing_first_requests_reserve_once(device):
    pool, start = memviz.ArenaPool(device, init_bytes=MiB), threading.Barrier(8)
    cursor = RECORDER.history.cursor
    in_threads(lambda _: (start.wait(), pool.allocate(100)), 8)
    assert [event.size for event in events_since(cursor, Kind.RESERVE)] == [MiB]


def test_a_free_before_the_first_request_is_an_error(host):
    with pytest.raises(memviz.InvalidFreeError):
        memviz.ArenaPool(host).free(memviz.DirectAllocator(host).allocate(8))


class Model:
    """Best fit by brute force. Each 512 B unit is None (never used), a stream, or "live"."""

    def __init__(self):
        self.segments = {}

    def best_fit(self, units, stream):
        runs = []
        for base, owners in self.segments.items():
            start = 0
            for end, owner in enumerate([*owners, "live"]):
                if owner not in (None, stream):
                    runs.append((end - start, base + start * 512))
                    start = end + 1
        return min((run for run in runs if run[0] >= units), default=(0, None))[1]

    def set(self, block, owner):
        base = max(base for base in self.segments if base <= block.address)
        first, units = (block.address - base) // 512, block.size_bytes // 512
        self.segments[base][first : first + units] = [owner] * units


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(1, 6000), st.sampled_from([0, 0, 1, 2])),
        min_size=30,
        max_size=80,
    )
)
def test_placement_matches_a_brute_force_model(steps):
    pool, model, live = memviz.ArenaPool(memviz.HostDevice(MiB), init_bytes=32 * KiB), Model(), []
    live.append(pool.allocate(1))
    model.segments[live[0].address] = ["live"] + [None] * 63
    for action, size, stream in steps:
        if action < 5:
            units = -(-size // 512)
            expected, block = model.best_fit(units, stream), pool.allocate(size, stream)
            if expected is None:
                model.segments[block.address] = [None] * units
            else:
                assert block.address == expected
            model.set(block, "live")
            live.append(block)
        elif action < 9 and live:
            block = live.pop(size % len(live))
            pool.free(block)
            model.set(block, block.stream)
        elif action == 9:
            pool.release_cached()
            model.segments = {b: o for b, o in model.segments.items() if "live" in o}
        assert pool.stats().reserved_bytes == 512 * sum(map(len, model.segments.values()))


def test_neighbouring_segments_never_merge(fake_gpus):
    pool = memviz.ArenaPool(init_bytes=KiB)
    first, second = pool.allocate(KiB), pool.allocate(KiB)
    assert second.address == first.address + KiB
    pool.free(first)
    pool.free(second)
    pool.allocate(2 * KiB)
    assert pool.mem_usage() == (2 * KiB, 4 * KiB)


def test_a_pool_that_cannot_grow_refuses_and_survives_a_release(device):
    pool = memviz.ArenaPool(device, init_bytes=4 * KiB, can_grow=False)
    block = pool.allocate(3 * KiB)
    with pytest.raises(memviz.OutOfMemoryError, match="can_grow is False"):
        pool.allocate(2 * KiB)
    pool.free(block)
    assert pool.release_cached() == 4 * KiB
    pool.allocate(KiB)
    assert pool.mem_usage() == (3 * KiB, 4 * KiB)


def test_max_bytes_caps_it_and_nothing_is_released_unasked(device):
    pool = memviz.ArenaPool(device, init_bytes=KiB, max_bytes=4 * KiB)
    pool.free(pool.allocate(3 * KiB))
    with pytest.raises(memviz.OutOfMemoryError, match=r"no more than 4,096 B.*give back 4.0 KiB"):
        pool.allocate(4 * KiB)
    assert pool.mem_usage() == (4 * KiB, 4 * KiB)
    pool.release_cached()
    pool.allocate(4 * KiB)
    assert pool.mem_usage() == (0, 4 * KiB)


def test_requests_go_to_the_current_gpu(fake_gpus):
    watch = memviz.watch()
    pool = memviz.ArenaPool([memviz.CudaDevice(0), memviz.CudaDevice(1)], init_bytes=MiB)
    on_first = pool.allocate(512)
    assert pool.mem_usage(1) == (MiB, MiB)
    assert fake_gpus.get_device() == 0
    fake_gpus.set_device(1)
    try:
        on_second = pool.allocate(1024)
        assert pool.mem_usage() == (MiB - 1024, MiB)
        assert fake_gpus.mem_info()[1] - fake_gpus.mem_info()[0] == MiB
        with pytest.raises(ValueError, match="not configured for cuda:1"):
            memviz.ArenaPool(memviz.CudaDevice(0)).allocate(1)
        pool.free(on_first)
        assert fake_gpus.get_device() == 1
    finally:
        fake_gpus.set_device(0)
    assert on_second.device == memviz.CudaDevice(1)
    assert [figures(watch, pool.name, f"cuda:{n}").in_use_bytes for n in (0, 1)] == [0, 1024]
    assert pool.stats().reserved_bytes == 2 * MiB


def test_a_device_that_refuses_the_initial_size_is_asked_again():
    roomy, tight = memviz.HostDevice(MiB), memviz.HostDevice(MiB)
    other = memviz.DirectAllocator(tight)
    in_the_way = other.allocate(1)
    pool = memviz.ArenaPool([roomy, tight], init_bytes=MiB)
    with pytest.raises(memviz.OutOfMemoryError, match="init_bytes is 1,048,576, too much for"):
        pool.allocate(1, device=tight)
    pool.free(pool.allocate(1, device=roomy))
    other.free(in_the_way)
    pool.allocate(1, device=tight)
    assert (pool.mem_usage(roomy), pool.mem_usage("host:1")) == ((MiB, MiB), (MiB - 512, MiB))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"init_bytes": 0}, "init_bytes must be"),
        ({"init_bytes": 2048, "max_bytes": 1024}, "above max_bytes"),
        ({"max_bytes": 1e9}, "max_bytes must be an integer"),
        ({"can_grow": "no"}, "can_grow must be"),
        ({"device": []}, "one or more different devices"),
        ({"device": [memviz.HostDevice()] * 2}, "one or more different devices"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        memviz.ArenaPool(**arguments)
