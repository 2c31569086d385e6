"""How much RAM this process may use: the machine's, or less under a cgroup."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def host_capacity_bytes(root: Path = Path("/")) -> int:
    try:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        raise RuntimeError(
            "This system does not say how much RAM it has. Pass HostDevice(capacity_bytes=...)."
        ) from None
    return min([machine, *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, file = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A limit on any ancestor binds too, and a container sees its own group as the top one.
        path = PurePosixPath(group.lstrip("/"))
        for folder in (path, *path.parents):
            limit = _read(mount / folder / file).strip()
            if limit.isdigit():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
