"""What NVML says of the GPUs that the process uses. It creates no CUDA context."""

import functools
import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from memviz.capture import notices
from memviz.capture.locks import NO_FORK
from memviz.devices import libcuda
from memviz.model.readings import Gpu


@functools.cache
def _library(process: int) -> Any:
    """The module, or the error that kept it from starting. A forked child starts it afresh."""
    try:
        with NO_FORK:
            import pynvml

            pynvml.nvmlInit()
    except Exception as error:
        return error
    return pynvml


@functools.cache
def _handle(nvml: Any, uuid: str, process: int) -> tuple[str, Any]:
    for name in (f"GPU-{uuid}", f"MIG-{uuid}"):
        with suppress(nvml.NVMLError):
            return name, nvml.nvmlDeviceGetHandleByUUID(name)
    raise nvml.NVMLError(nvml.NVML_ERROR_NOT_FOUND)


def read_gpus(with_pools: Collection[str]) -> list[Gpu]:
    """Reads the GPUs that have a context or a pool. The caller fills in `outside_bytes`."""
    used = {
        f"cuda:{index}": uuid
        for index, uuid in enumerate(libcuda.device_uuids())
        if f"cuda:{index}" in with_pools or libcuda.has_context(index)
    }
    if not used:
        return []
    nvml = _library(os.getpid())
    if isinstance(nvml, Exception):
        notices.note(f"NVML did not start ({nvml}), so memory outside the pools is unknown.")
        return []
    gpus = []
    for device, uuid in used.items():
        subject = f"NVML does not tell the memory of {device} "
        notices.withdraw(subject)
        try:
            gpus.append(_read(nvml, device, uuid))
        except Exception as error:
            notices.note(f"{subject}({error}), so what lies outside its pools is unknown.")
    return gpus


def _read(nvml: Any, device: str, uuid: str) -> Gpu:
    name, handle = _handle(nvml, uuid, os.getpid())
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        capacity = memory.total - memory.reserved
    except (nvml.NVMLError, AttributeError, TypeError):
        # Drivers before 510 count what they keep for themselves as used.
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        capacity = memory.total
    parent = _parent_of(nvml, handle) if name.startswith("MIG-") else None
    return Gpu(
        device, name, capacity, min(memory.free, capacity), _ours(nvml, handle), None, parent
    )


def _parent_of(nvml: Any, handle: Any) -> tuple[str, str] | None:
    with suppress(nvml.NVMLError):
        whole = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        return nvml.nvmlDeviceGetUUID(whole), str(nvml.nvmlDeviceGetGpuInstanceId(handle))
    return None


def _ours(nvml: Any, handle: Any) -> int | None:
    try:
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except nvml.NVMLError:
        return None
    # Two entries of one pid are two processes, of which one is in another container.
    sizes = [process.usedGpuMemory for process in processes if process.pid == os.getpid()]
    return sizes[0] or None if len(sizes) == 1 else None


def visible_count() -> int:
    """The most devices that CUDA will find. It does not start CUDA."""
    if uuids := libcuda.device_uuids():
        return len(uuids)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len([name for name in visible.split(",") if name.strip() not in ("", "-1")])
    with suppress(Exception):
        return int(_library(os.getpid()).nvmlDeviceGetCount())
    return 0
