"""Which process this is, among those of a job."""

import os
import platform
import sys
import time
from contextlib import suppress
from typing import Any

# For torchrun, Open MPI, other MPIs and Slurm: a rank, and the number of ranks. Slurm is last,
# since its one task may have started the ranks of any other. A batch script that uses no `srun`
# has a rank but no step.
_RANKS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANKS = (
    *("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
    *("MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"),
)
_JOB_IDS = (
    *("MEMVIZ_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_NAME"),
    *("TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
)
_FIRST_PID_NAMESPACE = 0xEFFFFFFC

RUN_ID = "_MEMVIZ_RUN_ID"
"""The variable that is the same for the processes of one `memviz run`, and no others."""

# The rank and count that PyTorch's process group had, which stand after it is destroyed.
_joined: list[int] = []


def rank() -> int | None:
    """None unless this is one of several ranks. Under Lightning, a process may become one."""
    return _rank_and_count()[0]


def rank_count() -> int | None:
    return _rank_and_count()[1]


def _rank_and_count() -> tuple[int | None, int | None]:
    for rank_name, count_name in _RANKS:
        number, count = _number_in(rank_name), _number_in(count_name)
        if number is not None:
            if count == 1 or (count is None and rank_name == "SLURM_PROCID"):
                break
            return number, count
    # Lightning tells its own workers only their machine and their place on it.
    node, place, count = map(_number_in, ("NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"))
    if node == 0 and place is not None and count not in (None, 1):
        return place, count
    distributed = sys.modules.get("torch.distributed")
    with suppress(Exception):  # it is half imported, or its group has just been destroyed
        if distributed and distributed.is_initialized() and distributed.get_world_size() > 1:
            _joined[:] = distributed.get_rank(), distributed.get_world_size()
    return (_joined[0], _joined[1]) if _joined else (_number_in("JOB_COMPLETION_INDEX"), None)


def _number_in(variable: str) -> int | None:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else None


def local_rank() -> int:
    """Its place among the ranks on this machine, or 0."""
    return next((number for number in map(_number_in, _LOCAL_RANKS) if number is not None), 0)


def job_id() -> str | None:
    for name in _JOB_IDS:
        if os.environ.get(name, "") not in ("", "none"):  # which is torchrun's default
            return os.environ[name]
    # Where its ranks meet is all that a plain torchrun job has of its own.
    address, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if rank() is None or not (address and port):
        return None
    return f"{platform.node() if address in ('127.0.0.1', 'localhost') else address}:{port}"


def pod() -> str | None:
    """Its name, in Kubernetes."""
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
    return os.environ.get("POD_NAME") or (platform.node() if in_cluster else None)


def host() -> str:
    """A pod knows its machine's name only if it is told."""
    return (pod() and os.environ.get("NODE_NAME")) or platform.node()


def pid_namespace() -> int:
    """0 outside a container. Each container of a pod has a process 1."""
    try:
        number = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0
    return 0 if number == _FIRST_PID_NAMESPACE else number


def is_of_multiprocessing() -> bool:
    """Whether multiprocessing started this process. A spawned one imports before it knows."""
    parent = getattr(sys.modules.get("multiprocessing.process"), "parent_process", lambda: None)()
    return parent is not None or any(a.startswith("from multiprocessing.") for a in sys.orig_argv)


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
        "ranks": rank_count(),
        "run": os.environ.get(RUN_ID),
        "epoch_ns": time.time_ns() - time.monotonic_ns(),
    }
