"""Tells, for a few uploads, whether the host copy was really written to."""

from typing import Any

from memviz.core.deflate import zlib
from memviz.core.events import Check

# A checksum takes longer than the copy, so only these rounds pay for one.
CHECKED_ROUNDS = frozenset({2, 3, *(8**power for power in range(1, 16))})
STRIPES, STRIPE_BYTES = 64, 4096


def _of_stripes(host_copy: Any) -> int:
    """A checksum of parts of it, from its first byte to its last."""
    last, checksum = max(len(host_copy) - STRIPE_BYTES, 0), 0
    for start in {last * n // (STRIPES - 1) for n in range(STRIPES)}:
        checksum = zlib.crc32(host_copy[start : start + STRIPE_BYTES], checksum)
    return checksum


class WriteChecker:
    """Stripes can show that a large copy has changed, but only all of it that it has not. So all
    of it is read only if its stripes stayed the same the last time."""

    def __init__(self) -> None:
        self._rounds, self._seems_only_read = 0, False
        self._stripes: int | None = None
        self._whole: int | None = None

    def lend(self, host_copy: Any) -> None:
        """The two copies are the same, and the caller may now write to this one."""
        self.forget()
        self._rounds += 1
        is_large = len(host_copy) > STRIPES * STRIPE_BYTES
        if is_large and (self._rounds == 1 or self._rounds in CHECKED_ROUNDS):
            self._stripes = _of_stripes(host_copy)
        if self._rounds in CHECKED_ROUNDS and (self._seems_only_read or not is_large):
            self._whole = zlib.crc32(host_copy)

    def check(self, host_copy: Any) -> Check:
        stripes, whole = self._stripes, self._whole
        self.forget()
        if stripes is not None:
            self._seems_only_read = _of_stripes(host_copy) == stripes
            if not self._seems_only_read and self._rounds > 1:
                return Check.CHANGED
        if whole is None:
            return Check.NOT_MADE
        return Check.UNCHANGED if zlib.crc32(host_copy) == whole else Check.CHANGED

    def forget(self) -> None:
        self._stripes = self._whole = None
