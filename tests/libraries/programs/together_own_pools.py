"""PyTorch, CuPy and RMM each have a pool, and the parts add up to NVML's figure."""

import memviz
from tests.support.live import MiB, agree, device_of, nvml_says, pool_of

watch = memviz.watch()
import cupy
import rmm
import rmm.statistics
import torch
import pynvml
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
