"""A file that is only appended to, and that drops its oldest sections to stay under a cap."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from memviz.formats.files import scratch_beside
from memviz.formats.recording.claims import claim_here_or_beside, create

SECTIONS = 16
# Compaction copies so much between two updates, so that events never wait long for it.
STEP_BYTES = 32 * 2**20
# Larger reads would grow the C heap of the writer's thread for good.
_READ_BYTES = 2**20


class _Output:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.size = descriptor, 0
        self._identity = os.fstat(descriptor)

    def _checked(self) -> int:
        # A program that closes every descriptor may since have opened its own file under ours.
        if not os.path.samestat(os.fstat(self._descriptor), self._identity):
            raise OSError(errno.EBADF, "The program closed the file")
        return self._descriptor

    def write(self, data: bytes) -> None:
        rest, end = memoryview(data), self.size + len(data)
        while rest:
            rest = rest[os.pwrite(self._checked(), rest, end - len(rest)) :]
        self.size = end

    def read(self, offset: int, most: int) -> bytes:
        if not (data := os.pread(self._checked(), most, offset)):
            raise OSError(errno.EIO, "Something else has shortened the file")
        return data

    def sync(self) -> None:
        os.fsync(self._checked())

    def status(self) -> os.stat_result:
        return os.fstat(self._checked())

    def is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(path.stat(), self._identity)
        return False

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._checked())


class _Copy:
    """The file that will replace the current one: its opening, and everything from `start` on."""

    def __init__(self, path: Path, opening: bytes, start: int) -> None:
        self.path = scratch_beside(path)
        self.output = _Output(create(self.path))
        self.opening, self.start, self.position = opening, start, start

    def step(self, original: _Output) -> bool:
        """Copies up to `STEP_BYTES`, and gives whether the copy is now complete."""
        if not self.output.size:
            with suppress(OSError):
                os.chmod(self.path, stat.S_IMODE(original.status().st_mode))
            self.output.write(self.opening)
        end = min(original.size, self.position + STEP_BYTES)
        while self.position < end:
            data = original.read(self.position, min(end - self.position, _READ_BYTES))
            self.output.write(data)
            self.position += len(data)
        self.output.sync()
        return self.position == original.size


class CappedFile:
    """It exceeds `cap_bytes` only if a few checkpoints alone would. Methods raise OSError."""

    def __init__(self, path: Path, descriptor: int, opening: bytes, cap_bytes: int) -> None:
        self.path, self.cap_bytes, self._opening = path, cap_bytes, opening
        self._output = _Output(descriptor)
        self._sections: list[int] = []
        self._section_end = 0
        self._copy: _Copy | None = None

    def begin(self) -> None:
        self._output.write(self._opening)

    @property
    def wants_new_section(self) -> bool:
        return self._output.size >= self._section_end

    def begin_section(self, data: bytes) -> None:
        """What is appended from here on must need nothing earlier."""
        self.append(data)
        self._sections.append(self._output.size - len(data))
        self._section_end = self._output.size + max(self.cap_bytes // SECTIONS, len(data))

    def append(self, data: bytes) -> None:
        while self._output.size + len(data) > self.cap_bytes and self._compact():
            pass
        self._output.write(data)

    def tend(self) -> None:
        """Compacts by a step when the cap is near, and brings back a file that was removed."""
        if self._is_lost() and self.path.parent.is_dir():
            self._bring_back()
        if self._output.size > self.cap_bytes * 7 // 8:
            self._compact()

    def _is_lost(self) -> bool:
        """Whether the file was deleted, as when a script clears its output folder."""
        return self._output.status().st_nlink == 0

    def _bring_back(self) -> None:
        self._drop_copy()
        self._copy = _Copy(self.path, self._opening, len(self._opening))
        while self._copy is not None:
            self._compact()

    def _compact(self) -> bool:
        """Takes a step, if there is anything to drop."""
        if self._copy is None:
            earliest = min(self._output.size - self.cap_bytes // 2, *self._sections[-1:], 2**63)
            start = next((offset for offset in self._sections if offset >= earliest), None)
            if start is None or start == self._sections[0]:
                return False
            self._copy = _Copy(self.path, self._opening, start)
        if self._copy.step(self._output):
            self._change_to(self._copy)
        return True

    def _change_to(self, copy: _Copy) -> None:
        if not self._output.is_at(self.path):
            self.path, placeholder = claim_here_or_beside(self.path)
            os.close(placeholder)
        os.replace(copy.path, self.path)
        self._output.close()
        self._output, self._copy = copy.output, None
        dropped = copy.start - len(self._opening)
        self._sections = [offset - dropped for offset in self._sections if offset >= copy.start]
        self._section_end -= dropped

    def finish(self) -> None:
        if self._is_lost():
            if not self.path.parent.is_dir():
                raise OSError(errno.ENOENT, "Its folder was removed")
            self._bring_back()
        self._output.sync()

    def close(self, *, inherited: bool = False) -> None:
        """In a forked child, the files are `inherited`, and stay as they are."""
        self._output.close()
        self._drop_copy(remove=not inherited)

    def _drop_copy(self, remove: bool = True) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            copy.output.close()
            if remove:
                with suppress(OSError):
                    copy.path.unlink()
