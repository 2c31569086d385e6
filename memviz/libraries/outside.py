"""Sets NVML's figures beside the pools', to find what lies outside them."""

from collections.abc import Callable, Sequence

from memviz.analysis.devices import outside_of, total_of
from memviz.devices import libcuda
from memviz.libraries.nvml import read_gpus
from memviz.model.readings import Gpu, PoolReading

TRIES = 3


def account_for_gpus(read_pools: Callable[[], Sequence[PoolReading]]) -> tuple[Gpu, ...]:
    """NVML is asked between two readings of the pools, which must agree on what is reserved."""
    if not libcuda.device_uuids():
        return ()
    after = read_pools()
    for _ in range(TRIES):
        before = after
        gpus = read_gpus({pool.device for pool in before if pool.counters.reserved_bytes})
        after = read_pools()
        steady = {
            gpu.device
            for gpu in gpus
            if total_of("reserved_bytes", before, gpu.device)
            == total_of("reserved_bytes", after, gpu.device)
        }
        if len(steady) == len(gpus):
            break
    return tuple(
        gpu._replace(outside_bytes=outside_of(gpu.process_bytes, after, gpu.device))
        if gpu.device in steady
        else gpu
        for gpu in gpus
    )
