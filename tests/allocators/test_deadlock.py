"""Pools that make room by emptying each other's caches."""

import threading

import pytest

import memviz
from tests.support.tools import in_threads


class Neighbour(memviz.Allocator):
    def take(self, nbytes, stream, device):
        self.all_are_taking.wait(10)
        self.next.release_cached()
        return self.reserve(nbytes, stream, device), nbytes

    def give_back(self, block):
        self.release(block.address, self.device)

    def drop_cache(self):
        pass


@pytest.mark.parametrize("count", [2, 3])
def test_a_ring_of_pools_that_flush_each_other_does_not_deadlock(count, host):
    pools, barrier = [Neighbour(host) for _ in range(count)], threading.Barrier(count)
    for pool, following in zip(pools, pools[1:] + pools[:1], strict=True):
        pool.next, pool.all_are_taking = following, barrier
    blocks = []
    in_threads(lambda index: blocks.append(pools[index].allocate(1024)), count)
    assert [block.nbytes for block in blocks] == [1024] * count
