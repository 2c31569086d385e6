"""Where a job can be asked for its figures: a Unix socket that only its user can reach."""

import errno
import os
import socket
import stat
import struct
from pathlib import Path

_PEER = struct.Struct("3i")


def folder() -> Path:
    """Not under TMPDIR, which a batch job and a login seldom have in common."""
    return Path(os.environ.get("MEMVIZ_ATTACH_DIR") or "/tmp") / f"memviz-{os.geteuid()}"


def path_of(pid: int) -> Path:
    return folder() / f"{pid}.sock"


def make_folder() -> None:
    folder().mkdir(0o700, parents=True, exist_ok=True)
    found = folder().lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder()} is not a folder of this user's alone")


def is_of_this_user(connection: socket.socket) -> bool:
    """Where the system does not tell, the folder's permissions are the only guard."""
    if not hasattr(socket, "SO_PEERCRED"):
        return True
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    return bool(_PEER.unpack(peer)[1] == os.geteuid())


def is_deaf(pid: int) -> bool:
    """A process in another container may be listening, though its number is not one of ours."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path_of(pid))) in (errno.ECONNREFUSED, errno.ENOENT)


def pids() -> list[int]:
    """Of the processes that have a socket. One that was killed leaves its own behind."""
    return sorted(int(path.stem) for path in folder().glob("*.sock") if path.stem.isdecimal())
