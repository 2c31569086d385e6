"""Signals, collections and forks at the worst moments."""

import gc
import os
import random
import signal
import threading
import time

import numpy as np
import pytest

import memviz
from tests.allocators.test_contract import KINDS
from tests.support.tools import KiB, MiB, fill, holds, in_threads


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "subclass"])
@pytest.mark.timeout(60, method="thread")  # the usual method needs SIGALRM for itself
def test_a_signal_handlers_error_is_never_lost_and_loses_no_memory(host, kind, error):
    def handler(*_):
        raise error

    def allocate_until_interrupted():
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-4))
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            np.empty(rng.randrange(1, 200_000))
            if rng.random() < 0.1:
                pool.release_cached()

    pool, rng, previous = (
        KINDS[kind](host),
        random.Random(0),
        signal.signal(signal.SIGALRM, handler),
    )
    gc.disable()  # Python itself drops an error that is raised in a finaliser
    try:
        with pool.install():
            for _ in range(100):
                with pytest.raises(error):
                    allocate_until_interrupted()
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, previous)
    pool.release_cached()
    assert pool.stats().reserved_bytes == 0
    assert host.mem_info()[0] == host.capacity_bytes


def test_closing_releases_what_an_interrupted_policy_lost_track_of(host):
    class Interrupted(memviz.Allocator):
        def take(self, nbytes, stream, device):
            self.reserve(nbytes, stream, device)
            raise KeyboardInterrupt

    pool = Interrupted(host)
    with pytest.raises(KeyboardInterrupt):
        pool.allocate(100)
    pool.close()
    assert host.mem_info()[0] == host.capacity_bytes


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_stays_valid_for_a_finaliser_in_the_same_cycle_as_its_pool(host, kind):
    class Owner:
        def __init__(self, pool):
            self.pool, self.block, self.cycle = pool, pool.allocate(40 * MiB), self
            fill(self.block, 5)

        def __del__(self):
            seen.append(self.pool.stats().reserved_bytes > 0 and holds(self.block, 5))
            self.pool.free(self.block)

    seen = []
    Owner(KINDS[kind](host))
    gc.collect()
    gc.collect()
    assert seen == [True]
    assert host.mem_info()[0] == host.capacity_bytes


def test_a_finaliser_inside_a_capped_arena_is_served_from_its_cache():
    class Device(memviz.HostDevice):
        def malloc(self, nbytes):
            if nbytes == 8 * KiB:
                made.append(pool.allocate(100))
            return super().malloc(nbytes)

    pool, made = memviz.ArenaPool(Device(), init_bytes=4 * KiB, max_bytes=12 * KiB), []
    pool.allocate(8 * KiB)
    assert (len(made), pool.stats().reserved_bytes) == (1, 12 * KiB)


def test_finalisers_that_allocate_across_two_pools_do_not_deadlock(host):
    both_inside = threading.Barrier(2)

    class Crossing(memviz.Allocator):
        def take(self, nbytes, stream, device):
            if nbytes == 1:
                both_inside.wait()
                pools[pools[0] is self].allocate(10)
            return super().take(nbytes, stream, device)

    pools = [Crossing(host), Crossing(host)]
    in_threads(lambda index: pools[index].allocate(1), 2)
    assert [pool.stats().in_use_bytes for pool in pools] == [11, 11]


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("through", ["the pool", "a buffer", "a new thread"])
def test_a_child_forked_while_another_thread_allocates_can_allocate(host, through):
    inside, go_on = threading.Event(), threading.Event()

    class Slow(memviz.Allocator):
        def take(self, nbytes, stream, device):
            if not inside.is_set():
                inside.set()
                go_on.wait()
            return super().take(nbytes, stream, device)

    pool = Slow(host)
    buffer = memviz.SyncedMemory(42, device_allocator=pool)
    use = buffer.gpu_data if through == "a buffer" else lambda: pool.allocate(42)
    thread = threading.Thread(target=use)
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        if through == "a new thread":  # which is given the number of the one that is gone
            threading.Thread(target=lambda: os._exit(use().nbytes)).start()
            time.sleep(20)
            os._exit(1)
        threading.Timer(20, os._exit, [1]).start()
        os._exit(use().nbytes)
    go_on.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
