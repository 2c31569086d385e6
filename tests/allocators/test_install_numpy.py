import asyncio
import gc

import numpy as np
import pytest

import memviz
from tests.allocators.test_contract import KINDS
from tests.support.tools import MiB, figures, in_threads, run_python


def work():
    from scipy import linalg, ndimage

    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(60, 60))
    grown = np.arange(10)
    grown.resize(5000, refcheck=False)
    return [
        np.fft.rfft2(matrix),
        np.sort(matrix, axis=0),
        np.rint(matrix * 10) @ np.rint(matrix.T * 10),
        linalg.lu(np.eye(9))[2],
        ndimage.median_filter(matrix, 3),
        np.zeros(3000),
        grown,
        np.fromiter(iter(range(3000)), int),
        np.fromstring(" ".join(map(str, range(9000))), sep=" "),  # reallocates without the GIL
        np.array([{"a": 1}, None, "text"], dtype=object),
        np.empty(0),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_numpy_gives_identical_results(kind, host):
    expected, pool = work(), KINDS[kind](host)
    with pool.install():
        np.full(3000, np.nan)  # leaves dirty memory in the cache for np.zeros
        results = work()
    assert pool.stats().requested_bytes >= sum(result.nbytes for result in results)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
    del results, result
    gc.collect()
    assert pool.stats().in_use_bytes == 0


def test_arrays_go_back_to_the_pool_that_made_them(host):
    outer, inner = memviz.BucketPool(host), memviz.ArenaPool(host, init_bytes=MiB)
    before = np.empty(50, "uint8")
    with outer.install():
        first = np.empty(100, "uint8")
        with inner.install():
            second = np.empty(200, "uint8")
            del first, before
        third = np.empty(300, "uint8")
    after = np.empty(400, "uint8")
    second[:] = 1
    second.resize(600, refcheck=False)
    assert second.sum() == 200
    assert (outer.stats().requested_bytes, inner.stats().requested_bytes) == (300, 600)
    del second, third, after
    assert outer.stats().in_use_bytes == inner.stats().in_use_bytes == 0


def test_pools_can_be_uninstalled_in_any_order(host):
    first, second = memviz.DirectAllocator(host), memviz.DirectAllocator(host)
    first.install()
    first.install()
    second.install()
    first.uninstall()
    arrays = [np.empty(100, "uint8")]
    second.close()
    arrays += [np.empty(200, "uint8")]
    arrays[0].resize(300, refcheck=False)  # its pool is closed, so it moves out
    assert (first.stats().misses, second.stats().misses) == (0, 1)
    assert second.stats().in_use_bytes == 0


def test_it_reaches_threads_and_tasks(host):
    pool, arrays = memviz.BucketPool(host), []

    async def install():
        pool.install()

    asyncio.run(install())
    in_threads(lambda _: arrays.extend(np.empty(100, "uint8") for _ in range(200)), 8)
    pool.uninstall()
    assert len({array.ctypes.data for array in arrays}) == 1600
    assert pool.stats().requested_bytes == 160_000


def test_a_full_pool_raises_a_memory_error(host):
    watch, pool = memviz.watch("numpy"), memviz.BucketPool(host)
    with pool.install():
        array = np.ones(10)
        with pytest.raises(MemoryError):
            np.empty(512 * MiB, "uint8")
        with pytest.raises(MemoryError):
            array.resize(512 * MiB, refcheck=False)
    assert figures(watch, pool.name).failures == 2
    assert figures(watch, "numpy").allocations == 0
    assert array.sum() == 10


def test_an_exception_survives_the_frees_that_it_causes(host):
    with memviz.DirectAllocator(host).install() as pool, pytest.raises(ZeroDivisionError):
        print(np.ones(100), np.ones(200), 1 / 0)
    assert pool.stats().in_use_bytes == 0


def test_exit_with_live_arrays_is_quiet():
    result = run_python("""
        import memviz, numpy as np
        memviz.watch("numpy").serve_metrics(port=0)
        kept = [np.ones(10), memviz.SyncedMemory(8).gpu_data()]
        for kind in (memviz.BucketPool, memviz.HostAllocator, memviz.DirectAllocator):
            kind(memviz.HostDevice()).install()
            kept.append(np.ones(1000))
        kept.append(kept)
    """)
    assert result.stderr == ""


def test_a_cell_that_installs_its_pool_again_leaves_one_pool(host):
    watch, outputs = memviz.watch("numpy"), []
    for _ in range(4):
        pool = memviz.ArenaPool(host, name="again", init_bytes=MiB)
        outputs.append(pool.install())  # as a notebook keeps a cell's result
        array = np.empty(100)
    assert pool.name == "again"
    assert host.capacity_bytes - host.mem_info()[0] == MiB
    pool.uninstall()
    np.empty(100)
    assert figures(watch, "numpy").allocations == 1
    assert pool.stats().requested_bytes == array.nbytes


def test_a_pool_that_only_its_installation_holds_stays_installed(host):
    with memviz.BucketPool(host).install():
        with memviz.BucketPool(host).install():
            pass
        np.empty(968, "uint8")
        assert host.capacity_bytes - host.mem_info()[0] == 1000
