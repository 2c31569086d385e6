"""What Linux tells of a process."""

import glob
import os
import time
from contextlib import suppress


def age_of(pid: int) -> float:
    """In seconds, and up to a hundredth too high."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def children_of(pid: int) -> list[tuple[int, int]]:
    """Gives pairs of a thread and a process that it started."""
    children = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError), open(path, "rb") as file:
            children += [(int(path.split("/")[4]), int(child)) for child in file.read().split()]
    return children
