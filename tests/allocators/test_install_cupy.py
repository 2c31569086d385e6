import gc
import itertools
import pickle

import numpy as np
import pytest

import memviz
from tests.allocators.test_contract import ANYWHERE
from tests.support.tools import MiB, figures, in_threads


def work(cupy, seed):
    matrix = cupy.asarray(np.random.default_rng(seed).normal(size=(300, 300)).astype("float32"))
    results = []
    for size in (300, 128, 300, 77):
        part = matrix[:size, :size] * 2
        results += [cupy.fft.fft2(part), cupy.sort(part, axis=1), part @ part.T, cupy.zeros(size)]
        results += [cupy.argsort(part.ravel()), cupy.empty(0)]
    return results


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ANYWHERE)
def test_cupy_gives_identical_results_also_on_two_streams(kind):
    import cupy

    expected = [[result.get() for result in work(cupy, seed)] for seed in range(6)]
    cupy.fft.config.get_plan_cache().clear()
    cupy.fft.config.get_plan_cache().set_size(0)  # a cached plan has one work area for all streams
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    pool, results = ANYWHERE[kind](memviz.CudaDevice(0)), []
    used_by_cupy = cupy.get_default_memory_pool().used_bytes()
    with pool.install():
        for seed, stream in enumerate([cupy.cuda.Stream.null] * 2 + streams * 2):
            with stream:
                results.append(work(cupy, seed))
    cupy.cuda.Device().synchronize()
    cupy.fft.config.get_plan_cache().set_size(16)
    assert cupy.get_default_memory_pool().used_bytes() == used_by_cupy
    assert pool.stats().requested_bytes >= sum(r.nbytes for r in itertools.chain(*results))
    for got, wanted in zip(itertools.chain(*results), itertools.chain(*expected), strict=True):
        np.testing.assert_array_equal(got.get(), wanted)
    del results, got
    assert pool.stats().in_use_bytes == 0


def test_arrays_outlive_the_block_and_go_back_to_their_pool(cp):
    original, pool = cp.cuda.get_allocator(), memviz.BucketPool()
    with pool.install():
        arrays = [cp.empty(1000, "uint8")[10:]]
        in_threads(lambda _: arrays.append(cp.empty(500, "uint8")))
    assert cp.cuda.get_allocator() == original
    assert pool.stats().requested_bytes == 1500
    assert cp.get_default_memory_pool().total_bytes() == 0
    arrays.clear()
    assert pool.stats().in_use_bytes == 0


def test_the_current_stream_picks_the_cache(cp):
    stream = cp.cuda.Stream()
    with memviz.BucketPool().install():
        with stream:
            address = cp.empty(100).data.ptr
        assert cp.empty(100).data.ptr != address
        with stream:
            assert cp.empty(100).data.ptr == address


def test_the_per_thread_stream_is_another_stream_on_each_thread(cp):
    pool, addresses = memviz.BucketPool(), []

    def use(_):
        block = pool.allocate(100, stream=cp.cuda.Stream.ptds)
        addresses.append(block.address)
        pool.free(block)

    use(0)
    in_threads(use)
    use(0)
    assert addresses[0] == addresses[2] != addresses[1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_watches_and_installs_end_in_any_order(cp, order):
    original, pools = cp.cuda.get_allocator(), [memviz.BucketPool(), memviz.BucketPool()]
    pools[0].install()
    watch = memviz.watch("cupy")
    pools[1].install()
    ends, expected = [pools[0].uninstall, pools[1].uninstall, watch.stop], [0, 0, 0]
    for step, ended in enumerate(order):
        left = order[step:]
        expected[next(index for index in (1, 0, 2) if index in left)] += 1
        cp.empty(100 + step)
        ends[ended]()
    seen = sum(pool.allocations for pool in watch.summary().pools if pool.name == "cupy")
    assert [pools[0].stats().misses, pools[1].stats().misses, seen] == expected
    assert cp.cuda.get_allocator() == original


def test_running_out_raises_both_errors_after_collecting_cycles(cp):
    watch, pool = memviz.watch("cupy"), memviz.ArenaPool(init_bytes=MiB, can_grow=False)
    with pool.install():
        cycle = [cp.empty(MiB, "uint8")]
        cycle.append(cycle)
        with pytest.raises(cp.cuda.memory.OutOfMemoryError, match="can_grow") as caught:
            cp.empty(MiB, "uint8")
        assert figures(watch, pool.name).failures == 1
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), memviz.OutOfMemoryError)
        del cycle
        assert cp.empty(MiB, "uint8").nbytes == MiB


def test_each_gpu_can_have_its_own_pool(fake_gpus):
    import cupy

    pools = [memviz.DirectAllocator(memviz.CudaDevice(index)) for index in (0, 1)]
    with pools[0].install(), pools[1].install():
        arrays = [cupy.empty(100, "uint8")]
        with cupy.cuda.Device(1):
            arrays += [cupy.empty(200, "uint8")]
    assert [array.device.id for array in arrays] == [0, 1]
    assert [pool.stats().in_use_bytes for pool in pools] == [100, 200]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ANYWHERE)
def test_a_captured_graph_keeps_its_blocks(kind):
    import cupy

    pool, stream = ANYWHERE[kind](memviz.CudaDevice(0)), cupy.cuda.Stream(non_blocking=True)
    doomed = memviz.BucketPool()
    doomed.free(doomed.allocate(100))
    with pool.install(), stream:
        x, out = cupy.ones(1000), cupy.zeros(1000)
        cupy.add(x * 2, x * 3, out=out)  # compiles the kernels
        stream.begin_capture()
        cupy.add(x * 2, x * 3, out=out)
        del doomed
        with pytest.raises(RuntimeError, match="being captured"):
            pool.release_cached()
        graph = stream.end_capture()
        pool.release_cached()
        bystanders = [cupy.full(1000, 7.0) for _ in range(4)]
        x *= 10
        graph.launch(stream)
        assert out.get().tolist() == [50] * 1000
        assert all((array == 7).all() for array in bystanders)
    del bystanders, x, out
    assert pool.stats().requested_bytes == 2 * 8000
    pool.release_captured()
    assert pool.stats().in_use_bytes == 0


@pytest.mark.parametrize("kind", ANYWHERE)
def test_blocks_made_or_freed_during_a_capture_are_kept(fake_gpus, kind):
    import cupy

    pool, stream = ANYWHERE[kind](memviz.CudaDevice(0)), cupy.cuda.Stream()
    with stream:
        earlier = pool.allocate(1000)
        fake_gpus.capturing.add(stream.ptr)
        captured = pool.allocate(1000)
        pool.free(earlier)
        for refused in (pool.release_cached, pool.close):
            with pytest.raises(RuntimeError, match="being captured"):
                refused()
        fake_gpus.capturing.clear()
        pool.free(captured)
        later = pool.allocate(1000)
    assert later.address not in (earlier.address, captured.address)
    pool.release_captured()
    assert pool.stats().requested_bytes == 1000


def test_a_pool_that_dies_during_a_capture_frees_afterwards(fake_gpus):
    import cupy

    pool, stream = memviz.DirectAllocator(), cupy.cuda.Stream()
    address = pool.allocate(1000).address
    with stream:
        fake_gpus.capturing.add(stream.ptr)
        del pool
        gc.collect()
        assert address in fake_gpus.live
    memviz.CudaDevice(0).mem_info()
    assert address not in fake_gpus.live


def test_ending_inside_using_allocator_still_restores(cp):
    original, watch, pool = cp.cuda.get_allocator(), memviz.watch("cupy"), memviz.BucketPool()
    pool.install()
    with cp.cuda.using_allocator(cp.cuda.get_allocator()):
        pool.uninstall()
        watch.stop()
    assert cp.cuda.get_allocator() == original
