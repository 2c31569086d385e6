import multiprocessing
import threading

import pytest

import memviz
from tests.support.tools import in_threads


def test_without_cuda_it_says_that_it_is_not_pinned(monkeypatch):
    monkeypatch.setattr("memviz.allocators.pinned.cuda_is_usable", lambda: False)
    watch, allocator = memviz.watch(), memviz.PinnedAllocator()
    assert not allocator.is_pinned
    for shown in (allocator, allocator.stats(), watch.summary()):
        assert "not pinned" in repr(shown)


@pytest.mark.gpu
def test_the_driver_knows_the_memory_as_pinned():
    import cupy

    allocator = memviz.PinnedAllocator()
    block = allocator.allocate(4096)
    assert allocator.is_pinned
    kind = cupy.cuda.runtime.pointerGetAttributes(block.address).type
    assert kind == cupy.cuda.runtime.memoryTypeHost


def test_the_lock_is_held_around_each_portable_driver_call(fake_gpus, monkeypatch):
    import cupy

    lock, calls = threading.Lock(), []

    def host_alloc(nbytes, flags):
        calls.append(("allocate", flags == cupy.cuda.runtime.hostAllocPortable, lock.locked()))
        return 4096

    monkeypatch.setattr(cupy.cuda.runtime, "hostAlloc", host_alloc)
    monkeypatch.setattr(cupy.cuda.runtime, "freeHost", lambda _: calls.append(lock.locked()))
    allocator = memviz.PinnedAllocator(lock=lock)
    allocator.free(allocator.allocate(8))
    assert calls == [("allocate", True, True), True]


@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock, multiprocessing.Lock])
@pytest.mark.parametrize("thread", ["the same", "another"])
def test_a_free_under_the_lock_does_not_wait_for_it(host, kind, thread):
    lock = kind()
    allocator = memviz.PinnedAllocator(host, lock=lock)
    block = allocator.allocate(1000)

    def finaliser(_):
        with lock:
            if thread == "another":
                in_threads(lambda _: allocator.free(block))
            else:
                allocator.free(block)

    in_threads(finaliser)
    allocator.release_cached()
    assert host.mem_info()[0] == host.capacity_bytes


def test_a_pool_on_top_is_not_counted_twice():
    watch, pinned = memviz.watch("numpy"), memviz.PinnedAllocator()
    before = watch.summary().devices[0]
    pool = memviz.BucketPool(pinned, rounding="page")
    pool.free(pool.allocate(5000))
    pool.allocate(100)
    assert pinned.stats().in_use_bytes == 8192 + 4096
    after = watch.summary().devices[0]
    assert after.in_use_bytes - before.in_use_bytes == 4096
    assert after.reserved_bytes - before.reserved_bytes == 8192 + 4096
