"""Which process this is, among those of a job."""

import os
import platform
import time
from typing import Any

# For torchrun, Open MPI, other MPIs and Slurm: a rank, and the number of ranks. Slurm is last,
# since its one task may have started the ranks of any of the others.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def rank() -> int | None:
    """None unless this is one of several ranks."""
    for rank_name, size_name in _LAUNCHERS:
        number, size = os.environ.get(rank_name, ""), os.environ.get(size_name)
        if number.isdecimal():
            alone = size == "1" or (size is None and rank_name == "SLURM_PROCID")
            return None if alone else int(number)
    return None


def is_restart() -> bool:
    """Whether a launcher has started this job again by itself."""
    counts = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
    return any(os.environ.get(name, "0") not in ("", "0") for name in counts)


def this_process() -> dict[str, Any]:
    """An event's time, plus `epoch_ns`, is nanoseconds since 1970."""
    return {
        "host": platform.node(),
        "pid": os.getpid(),
        "rank": rank(),
        "epoch_ns": time.time_ns() - time.monotonic_ns(),
    }
