"""Several libraries in one process. The truth is their own counters, and NVML."""

import sys
import types

import pytest

import memviz
from tests.support.tools import needs, run_job


@pytest.mark.gpu
def test_each_pool_is_its_librarys_own_and_the_parts_add_up_to_nvmls_figure():
    needs("rmm")
    run_job("""
        watch = memviz.watch()
        import cupy, rmm, rmm.statistics, torch, pynvml
        from tests.support.transformer import Training
        rmm.reinitialize(pool_allocator=True, initial_pool_size=256 * MiB)
        rmm.statistics.enable_statistics()
        training, arrays, buffers = Training(), [], []
        for step in range(1, 6):
            training.step(60 * step)
            arrays.append(cupy.sort(cupy.random.rand(step * MiB)))
            buffers.append(rmm.DeviceBuffer(size=step * 50 * MiB))
            of_torch, of_cupy, of_rmm = agree(watch), pool_of(watch, "cupy"), pool_of(watch, "rmm")
            default, resource = cupy.get_default_memory_pool(), rmm.mr.get_current_device_resource()
            assert of_cupy.in_use_bytes == default.used_bytes()
            assert of_cupy.reserved_bytes == default.total_bytes()
            assert of_rmm.in_use_bytes == rmm.statistics.get_statistics().current_bytes
            assert of_rmm.reserved_bytes == resource.get_upstream().pool_size()
            gpu = device_of(watch)
            pools = sum(pool.reserved_bytes for pool in (of_torch, of_cupy, of_rmm))
            assert gpu.reserved_bytes == pools and pools + gpu.outside_bytes == nvml_says()
            rest = gpu.outside_bytes + gpu.other_processes_bytes + gpu.free_bytes
            assert pools + rest == gpu.capacity_bytes == torch.cuda.mem_get_info()[1]
        assert gpu.uuid == pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0))
        unpooled = cupy.cuda.Memory(512 * MiB)
        assert device_of(watch).outside_bytes == gpu.outside_bytes + 512 * MiB
    """)


@pytest.mark.gpu
def test_libraries_on_top_of_rmm_are_counted_once():
    needs("rmm", "numba")
    run_job("""
        watch = memviz.watch()
        import cupy, rmm, torch
        from numba import cuda
        from rmm.allocators.cupy import rmm_cupy_allocator
        from rmm.allocators.numba import RMMNumbaManager
        from rmm.allocators.torch import rmm_torch_allocator
        rmm.reinitialize(pool_allocator=True, initial_pool_size=GiB)
        cupy.cuda.set_allocator(rmm_cupy_allocator)
        torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
        cuda.set_memory_manager(RMMNumbaManager)
        tensor, on_numba = empty(64 * MiB), cuda.device_array(4 * MiB, "uint8")
        array, line = cupy.empty(32 * MiB, "uint8"), here()
        pooled = cupy.cuda.MemoryPool(rmm_cupy_allocator)
        with cupy.cuda.using_allocator(pooled.malloc):
            kept, _ = cupy.empty(16 * MiB, "uint8"), cupy.empty(8 * MiB, "uint8").size
        cuda.device_array(MiB, "uint8")
        assert pool_of(watch, "rmm").in_use_bytes == (64 + 4 + 32 + 24) * MiB, watch.summary()
        assert sites_of(watch, "cupy-rmm")[line].in_use_bytes == 32 * MiB
        gpu = device_of(watch)
        assert (gpu.in_use_bytes, gpu.reserved_bytes) == (116 * MiB, GiB), watch.summary()
        assert gpu.outside_bytes == nvml_says() - GiB
        assert "PyTorch allocates through RMM" in repr(watch.summary())
        assert device_of(memviz.watch("cupy")).in_use_bytes == 48 * MiB
    """)


@pytest.mark.gpu
@pytest.mark.parametrize("context_comes", ["before", "after"])
def test_numbas_blocks_and_the_frees_that_it_puts_off(context_comes):
    needs("numba")
    run_job(
        """
        if was_first := sys.argv[1] == "before":
            from numba import cuda
            earlier = cuda.device_array(2 * MiB, "uint8")
        watch = memviz.watch()
        from numba import cuda
        if not was_first:
            earlier = cuda.device_array(2 * MiB, "uint8")
        kept, line = cuda.device_array(64 * MiB, "uint8"), here()
        outside, manager = device_of(watch).outside_bytes, cuda.current_context().memory_manager
        cuda.device_array(32 * MiB, "uint8")
        pool = pool_of(watch, "numba")
        assert (pool.in_use_bytes, pool.cached_bytes) == (66 * MiB, 32 * MiB), pool
        assert pool.before_watch_bytes == 2 * MiB * was_first
        assert sites_of(watch, "numba")[line].in_use_bytes == 64 * MiB
        assert device_of(watch).outside_bytes == outside
        del earlier
        assert fails(Exception, cuda.device_array, 2**40, "uint8")
        pool = pool_of(watch, "numba")
        assert (pool.in_use_bytes, pool.reserved_bytes, pool.failures) == (64 * MiB, 64 * MiB, 1)
        watch.stop()
        assert type(manager) is cuda.cudadrv.driver.NumbaCUDAMemoryManager
        assert pool_of(memviz.watch(), "numba").in_use_bytes == 64 * MiB
        """,
        context_comes,
    )


@pytest.mark.gpu
def test_a_process_that_has_not_used_the_gpu_is_not_on_it_after_a_scrape():
    needs("rmm", "numba")
    run_job("""
        import ctypes, cupy, rmm, torch, numba.cuda
        watch = memviz.watch(detail="full")
        scrape(watch.serve_metrics(port=0))
        watch.summary()
        assert nvml_says() is None and not torch.cuda.is_initialized()
        assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
        torch.cuda.init()
        watch.summary()
        assert nvml_says() is None
    """)


def test_a_library_that_we_cannot_see_into_is_named(monkeypatch):
    watch = memviz.watch()
    assert not watch.summary().notes
    for name in ("jax", "tensorflow"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert "can't see into JAX or TensorFlow" in repr(watch.summary())
    assert not memviz.watch("numpy").summary().notes
