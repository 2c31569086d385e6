from typing import Any

from memviz.core._history import History

class HeadTotals:
    def restore(self, state: dict[str, Any]) -> None: ...
    def begin_window(self, now: int) -> None: ...

class BufferLedger:
    number: int
    changed_ns: int
    closed_ns: int
    last_call: int
    def __init__(self, history: History, totals: HeadTotals, number: int = 0) -> None: ...
    def open(self, size: int, now: int = 0) -> None: ...
    def restore(self, state: dict[str, Any]) -> None: ...
    def transition(self, head: int, call: int, stack: int) -> None: ...
    def copy(
        self,
        side: int,
        size: int,
        took_ns: int,
        call: int,
        stack: int,
        stream: int,
        now: int = 0,
        check: int = 0,
    ) -> None: ...
    def close(self, now: int = 0) -> None: ...
    def begin_window(self, now: int) -> None: ...
