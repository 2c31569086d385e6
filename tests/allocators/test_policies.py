"""What is special to the pools that copy CuPy's and PyTorch's, and to the simulated device."""

import gc

import pytest

import memviz
from memviz.ledger.pytorch_settings import PyTorchSettings
from memviz.testing import check_allocator
from tests.allocators.test_contract import PowerOfTwoPool
from tests.support.tools import MiB


@pytest.mark.parametrize(
    ("settings", "nbytes", "size", "reserved"),
    [
        ("", 1, 512, 2 * MiB),
        ("", MiB, MiB, 2 * MiB),
        ("", MiB + 1, MiB + 512, 20 * MiB),
        ("", 10 * MiB + 1, 10 * MiB + 512, 12 * MiB),
        ("", 11 * MiB, 12 * MiB, 12 * MiB),
        ("max_split_size_mb:20", 20 * MiB + 1, 22 * MiB, 22 * MiB),
        ("roundup_power2_divisions:4", 33 * MiB, 40 * MiB, 40 * MiB),
        ("expandable_segments:True", 21 * MiB, 21 * MiB, 40 * MiB),
    ],
)
def test_pytorchs_sizes(settings, nbytes, size, reserved):
    pool = memviz.PyTorchPool(memviz.SimulatedDevice(), settings=settings)
    assert (pool.allocate(nbytes).size_bytes, pool.stats().reserved_bytes) == (size, reserved)


def test_a_list_of_divisions_reads_as_in_pytorch_and_prints_as_it_reads():
    settings = PyTorchSettings.parse("roundup_power2_divisions:[2:2,8:4,>:8]")
    assert settings.roundup_power2_divisions[:6] == (2, 2, 0, 4, 8, 8)
    assert PyTorchSettings.parse(str(settings)) == settings


@pytest.mark.parametrize("kind", [memviz.CuPyPool, memviz.PyTorchPool])
def test_at_its_limit_a_pool_flushes_and_tries_again(kind, host):
    pool = kind(host, max_bytes=40 * MiB)
    pool.free(pool.allocate(20 * MiB))
    pool.allocate(30 * MiB)
    assert pool.stats().reserved_bytes == 30 * MiB
    with pytest.raises(memviz.OutOfMemoryError, match="no more than 41,943,040 B"):
        pool.allocate(20 * MiB)


def test_free_pages_are_unmapped_around_live_blocks_and_all_at_the_end():
    device = memviz.SimulatedDevice(capacity_bytes=2**30)
    pool = memviz.PyTorchPool(device, settings="expandable_segments:True")
    first, middle, last = (pool.allocate(size * MiB) for size in (10, 100, 10))
    pool.free(middle)
    assert pool.release_cached() == 80 * MiB
    assert pool.allocate(100 * MiB).address == middle.address
    del pool, first, middle, last
    gc.collect()
    assert device.mem_info() == (2**30, 2**30)


def test_what_needs_real_memory_refuses_a_simulated_device(host):
    pool = memviz.BucketPool(memviz.SimulatedDevice())
    for use in (
        pool.install,
        lambda: memviz.SyncedMemory(8, device=pool.device),
        lambda: memviz.SyncedMemory(8, device_allocator=pool),
        lambda: memviz.SyncedMemory(8, device=host, host_allocator=pool),
    ):
        with pytest.raises(ValueError, match="no memory behind its addresses"):
            use()
    with pytest.raises(ValueError, match="only simulated"):
        memviz.PyTorchPool(host, settings="expandable_segments:True")


class IgnoresStreams(PowerOfTwoPool):
    def take(self, nbytes, stream, device):
        return super().take(nbytes, 7, device)

    def give_back(self, block):
        self.cache.setdefault((7, block.size_bytes), []).append(block.address)


class KeepsItsCache(PowerOfTwoPool):
    def drop_cache(self):
        pass


class CachesTwice(PowerOfTwoPool):
    def give_back(self, block):
        super().give_back(block)
        super().give_back(block)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (IgnoresStreams, "stays on its stream"),
        (KeepsItsCache, r"release_cached\(\) left"),
        (CachesTwice, "live blocks keep their bytes"),
    ],
)
def test_the_contract_names_the_rule_that_an_allocator_breaks(broken, words):
    with pytest.raises(AssertionError, match=words):
        check_allocator(broken)
