"""A file's bytes, unpacked if it is gzipped, within a limit and with progress shown."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from zlib_ng import gzip_ng as gzip
from zlib_ng import zlib_ng as zlib

from memviz.model.errors import FormatError
from memviz.model.progress import Progress
from memviz.model.units import format_bytes

_STEP_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_BEST_RATIO = 1032  # that deflate can reach


class _Metered(io.RawIOBase):
    def __init__(self, file: BinaryIO, size: int, progress: Progress, doing: str) -> None:
        self._file, self._size, self._progress, self._doing = file, size, progress, doing

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._progress.update(self._doing, self._file.tell(), self._size)
        # No further than it reached when opened, or we would chase a file that is being written.
        data = self._file.read(min(len(buffer), _STEP_BYTES, self._size - self._file.tell()))
        buffer[: len(data)] = data
        return len(data)


class InputFile:
    """`start` is the first of its bytes, to tell the format by. `file` gives all of them."""

    def __init__(self, stored: BinaryIO, limit: int, progress: Progress) -> None:
        self._stored, self._limit, self.progress = stored, limit, progress
        self._spent = 0
        self._size = self.most_bytes = stored.seek(0, os.SEEK_END)
        stored.seek(0)
        self._gzipped = stored.read(2) == _GZIP_MAGIC
        self.start = self._from_the_start("reading").read(2**16)
        self.file = self._from_the_start("reading")

    def _from_the_start(self, doing: str) -> BinaryIO:
        self._stored.seek(0)
        metered = _Metered(self._stored, self._size, self.progress, doing)
        buffered = io.BufferedReader(metered, 2**16)
        return gzip.GzipFile(fileobj=buffered) if self._gzipped else buffered

    def check_size(self) -> None:
        """Refuses a file past the limit before any of it is held in memory."""
        if self._gzipped:
            self.most_bytes = self._size * _BEST_RATIO
        if self._gzipped and self.most_bytes > self._limit:
            counting, self.most_bytes = self._from_the_start("checking the size"), 0
            while self.most_bytes <= self._limit and (data := counting.read(_STEP_BYTES)):
                self.most_bytes += len(data)
            self.file = self._from_the_start("reading")
        if self.most_bytes > self._limit:
            raise _too_large(self._limit)

    def spend(self, nbytes: int) -> None:
        """Counts what a format is about to unpack by itself."""
        self._spent += nbytes
        if self._spent > self._limit:
            raise _too_large(self._limit)

    def seekable(self) -> BinaryIO:
        """Gives all of its bytes, for a format that is not read from the start."""
        return io.BytesIO(self.read_all()) if self._gzipped else self._stored

    def read_all(self) -> bytes:
        whole = io.BytesIO()
        while data := self.file.read(_STEP_BYTES):
            whole.write(data)
        return whole.getvalue()


def _too_large(limit: int) -> FormatError:
    return FormatError(
        f"it unpacks to more than the limit of {format_bytes(limit)}. If you trust it, raise the "
        "limit with --max-unpacked, or in Python with max_unpacked_bytes"
    )


@contextmanager
def opened(path: str, limit: int, progress: Progress) -> Iterator[InputFile]:
    with ExitStack() as stack:
        stored: BinaryIO = stack.enter_context(open(path, "rb"))
        if not stat.S_ISREG(os.fstat(stored.fileno()).st_mode):  # a pipe can be read only once
            import tempfile

            pipe, stored = stored, stack.enter_context(tempfile.TemporaryFile())
            while data := pipe.read(_STEP_BYTES):
                stored.write(data)
                if stored.tell() > limit:
                    raise _too_large(limit)
        try:
            yield InputFile(stored, limit, progress)
        except EOFError:
            raise FormatError("this gzip file is truncated") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"this gzip file is corrupt ({error})") from None
