"""Libraries on top of RMM are counted once."""

import memviz
from tests.support.live import GiB, MiB, device_of, empty, here, nvml_says, pool_of, sites_of

watch = memviz.watch()
import cupy
import rmm
import torch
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
