"""Each device's totals, and for a GPU where the rest of its memory is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from memviz.model.readings import Gpu, PoolReading, Reading


@dataclass(frozen=True)
class DeviceSummary:
    """A pool that sits on another is not counted twice. None means unknown.

    A GPU's capacity is reserved + outside + other processes + free.
    """

    device: str
    in_use_bytes: int | None
    reserved_bytes: int | None
    uuid: str | None = None
    capacity_bytes: int | None = None
    process_bytes: int | None = None
    """What the driver charges to this process, as nvidia-smi shows it."""
    outside_bytes: int | None = None
    """The part of `process_bytes` that no pool has reserved."""
    other_processes_bytes: int | None = None
    free_bytes: int | None = None


def total_of(field: str, pools: Iterable[PoolReading], device: str) -> int | None:
    """The bytes in use or reserved on a device."""
    here = [pool for pool in pools if pool.device == device]
    if any(field in pool.unknown for pool in here):
        return None
    # What a pool on top has reserved, the one below counts as in use.
    twice = sum(pool.counters.reserved_bytes for pool in here if pool.on_upstream)
    total: int = sum(getattr(pool.counters, field) for pool in here)
    return max(total - twice, 0)


def ceiling_of(pool: PoolReading, reading: Reading) -> int | None:
    """The most that a pool could reserve now, by its limit and by what its device has free."""
    counters = pool.counters
    ceilings = [counters.limit_bytes] if counters.limit_bytes else []
    if (gpu := reading.gpu_of(pool)) is not None:
        ceilings.append(gpu.free_bytes + counters.reserved_bytes)
    elif pool.capacity_bytes is not None:
        alike = [each for each in reading.pools if each.host_number == pool.host_number]
        reserved = total_of("reserved_bytes", alike, pool.device) or 0
        ceilings.append(pool.capacity_bytes - reserved + counters.reserved_bytes)
    return min(ceilings, default=None)


def outside_of(process_bytes: int | None, pools: Sequence[PoolReading], device: str) -> int | None:
    reserved = total_of("reserved_bytes", pools, device)
    if process_bytes is None or reserved is None or reserved > process_bytes:
        return None
    may_be_elsewhere = any(
        pool.device == device and pool.counters.reserved_bytes and not pool.resident
        for pool in pools
    )
    return None if may_be_elsewhere else process_bytes - reserved


def summarize_devices(pools: Sequence[PoolReading], gpus: Sequence[Gpu]) -> list[DeviceSummary]:
    by_device = {gpu.device: gpu for gpu in gpus}

    def summary(device: str) -> DeviceSummary:
        in_use = total_of("in_use_bytes", pools, device)
        reserved = total_of("reserved_bytes", pools, device)
        if (gpu := by_device.get(device)) is None:
            return DeviceSummary(device, in_use, reserved)
        used, ours = gpu.capacity_bytes - gpu.free_bytes, gpu.process_bytes
        others = used - ours if ours is not None and ours <= used else None
        figures = gpu.capacity_bytes, ours, gpu.outside_bytes, others, gpu.free_bytes
        return DeviceSummary(device, in_use, reserved, gpu.uuid, *figures)

    return list(map(summary, sorted({*by_device, *(pool.device for pool in pools)})))


def why_unknown(device: DeviceSummary) -> str | None:
    """Why a GPU's bytes outside the pools are unknown, or None if they are known."""
    if device.capacity_bytes is None or device.outside_bytes is not None:
        return None
    if device.process_bytes is None:
        return (
            f"NVML does not say how much of {device.device} is this process's, as in some "
            "containers and under MIG."
        )
    if device.reserved_bytes is None:
        reason = f"A pool on {device.device} does not report what it reserves"
    else:
        reason = f"Some reserved memory may not be on {device.device} (as with managed memory)"
    return f"{reason}, so the memory outside the pools is unknown."
