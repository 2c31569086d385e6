from collections.abc import Mapping, Sequence
from typing import Any

from memviz.formats._pytorch_stacks import StackNumbers
from memviz.formats.progress import Progress

class Device:
    first_ns: int
    last_ns: int
    knows_requested: bool
    lacks_ends: bool
    lacks_starts: bool
    def __init__(self, stacks: StackNumbers, private_pools: dict[tuple[int, int], int]) -> None: ...
    def __len__(self) -> int: ...
    def add_segment(self, segment: Mapping[str, Any]) -> None: ...
    def add_trace(self, entries: Sequence[Any], progress: Progress | None = None) -> None: ...
    def rewind(self) -> None: ...
