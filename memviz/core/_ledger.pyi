from typing import Any

from memviz.core._history import History

class PoolLedger:
    number: int
    def __init__(
        self, history: History, *, has_segments: bool, keyed: bool = False, number: int = 0
    ) -> None: ...
    def allocate(
        self,
        now: int,
        address: int,
        requested: int,
        size: int,
        stream: int,
        stack: int,
        outcome: int,
    ) -> int: ...
    def free(self, now: int, address: int, serial: int) -> bool: ...
    def failure(self, now: int, requested: int, stream: int, stack: int) -> None: ...
    def flush(self, now: int, size: int, cause: int, stack: int) -> None: ...
    def begin_window(self, now: int) -> None: ...

def read_together(ledgers: list[Any], parts: frozenset[str]) -> list[Any]: ...
