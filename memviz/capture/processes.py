"""What Linux tells of a process."""

import glob
import os
import time
from contextlib import suppress


def is_running(pid: int) -> bool:
    with suppress(PermissionError):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
    return True


def is_stopped(pid: int) -> bool:
    """As by SIGSTOP or Ctrl-Z."""
    with suppress(OSError):
        return _status_of(pid)[0] == b"T"
    return False


def _status_of(pid: int) -> list[bytes]:
    """The fields that follow its name, which may hold spaces."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def age_of(pid: int) -> float:
    """In seconds, and up to a hundredth too high."""
    ticks = int(_status_of(pid)[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def children_of(pid: int) -> list[tuple[int, int]]:
    """Gives pairs of a thread and a process that it started."""
    children = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError), open(path, "rb") as file:
            children += [(int(path.split("/")[4]), int(child)) for child in file.read().split()]
    return children
