"""Writing a file so that no reader finds it half done, and no other file is lost to it."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def resolved(path: str | os.PathLike[str]) -> Path:
    """An absolute path with links followed, so that a rename replaces the file and not a link."""
    real = Path(os.path.realpath(os.path.expanduser(path)))
    if real.is_dir():
        raise IsADirectoryError(errno.EISDIR, "It is a folder. Give a file's name", os.fspath(path))
    if real.exists() and not real.is_file():
        raise OSError(errno.EINVAL, "It is not a regular file", os.fspath(path))
    if not real.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Its folder does not exist", os.fspath(path))
    return real


def scratch_beside(path: Path) -> Path:
    """In the same folder, since only there is a rename sure to be atomic."""
    return path.with_name(f".{path.name[:48]}.{os.urandom(4).hex()}.part")


@contextmanager
def written_whole(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[BinaryIO]:
    target = resolved(path)
    taken = FileExistsError(
        errno.EEXIST, "The file exists. Pass overwrite=True to replace it", os.fspath(path)
    )
    if target.exists() and not overwrite:
        raise taken
    scratch = scratch_beside(target)
    try:
        with open(scratch, "xb") as file:
            with suppress(OSError):
                os.chmod(scratch, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # a network file system reports a full disk only here
        if not overwrite:
            target.touch(exist_ok=False)  # raises if a file has appeared meanwhile
        os.replace(scratch, target)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            scratch.unlink()
