"""Tells whether the host copy was really written to between a loan and the next upload."""

from collections.abc import Callable
from typing import Any

from zlib_ng import zlib_ng as zlib

from memviz.model.events import Check
from memviz.model.units import MiB

# A checksum takes longer than the copy. Past these bounds, only rounds 2**n pay for one.
MOST_ROUNDS, MOST_BYTES = 1024, 2048 * MiB
LARGE_BYTES = 32 * MiB
STRIPES, STRIPE_BYTES = 64, 4096


def _of_stripes(host_copy: Any) -> int:
    """A checksum of parts of it, from its first byte to its last."""
    last, checksum = max(len(host_copy) - STRIPE_BYTES, 0), 0
    for start in {last * n // (STRIPES - 1) for n in range(STRIPES)}:
        checksum = zlib.crc32(host_copy[start : start + STRIPE_BYTES], checksum)
    return checksum


class WriteChecker:
    """Checks each call stack's loans until it is first seen to write, so a loop that needs its
    uploads pays once. For a large copy, that one check is of stripes, which can show that the copy
    has changed but not that it has stayed the same."""

    def __init__(self) -> None:
        self._rounds: dict[int, int] = {}
        self._writers: set[int] = set()
        self._loan: tuple[int, Callable[[Any], int], int] | None = None

    def lend(self, host_copy: Any, stack: int) -> None:
        """The two copies are the same, and the caller may now write to this one."""
        self.forget()
        if stack in self._writers:
            return
        rounds = self._rounds[stack] = self._rounds.get(stack, 0) + 1
        is_affordable = rounds <= MOST_ROUNDS and rounds * len(host_copy) <= MOST_BYTES
        if is_affordable or rounds.bit_count() == 1:
            method = _of_stripes if rounds == 1 and len(host_copy) > LARGE_BYTES else zlib.crc32
            self._loan = stack, method, method(host_copy)

    def check(self, host_copy: Any) -> Check:
        if self._loan is None:
            return Check.NOT_MADE
        (stack, method, before), self._loan = self._loan, None
        if method(host_copy) != before:
            self._writers.add(stack)
            return Check.CHANGED
        return Check.NOT_MADE if method is _of_stripes else Check.UNCHANGED

    def forget(self) -> None:
        self._loan = None
