from collections.abc import Callable

from memviz.core.sites import Frame

EARLIER_STACK: int

class StackNumbers:
    def __init__(self, renumber: Callable[[tuple[Frame, ...]], int] | None = None) -> None: ...
    def all(self) -> list[tuple[Frame, ...]]: ...
