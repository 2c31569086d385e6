"""A share of the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Keeps some work within a share of the time that passes, after a start of `most_seconds`."""

    def __init__(self, share: float, most_seconds: float) -> None:
        self._share, self._most = share, most_seconds
        self._credit, self._time = most_seconds, time.monotonic()

    def allows(self) -> bool:
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._time) * self._share, self._most)
        self._time = now
        return self._credit > 0

    def spend(self, seconds: float) -> None:
        self._credit -= seconds

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.spend(time.monotonic() - start)
