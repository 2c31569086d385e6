"""Tells, for a few uploads, whether the host copy was really written to."""

from typing import Any

from memviz.core.events import Check

# A checksum takes longer than the copy, so only these rounds pay for one.
CHECKED_ROUNDS = frozenset({2, 3, *(8**power for power in range(1, 16))})


def _checksum(host_copy: Any) -> int:
    from zlib_ng import zlib_ng

    return zlib_ng.crc32(host_copy)


class WriteChecker:
    def __init__(self) -> None:
        self._rounds = 0
        self._before: int | None = None

    def lend(self, host_copy: Any) -> None:
        """The two copies are the same, and the caller may now write to this one."""
        self._rounds += 1
        self._before = _checksum(host_copy) if self._rounds in CHECKED_ROUNDS else None

    def check(self, host_copy: Any) -> Check:
        before, self._before = self._before, None
        if before is None:
            return Check.NOT_MADE
        return Check.UNCHANGED if _checksum(host_copy) == before else Check.CHANGED

    def forget(self) -> None:
        self._before = None
