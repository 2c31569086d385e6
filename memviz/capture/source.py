"""What a watch asks of the module that follows a library."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

DetailLevel = Literal["full", "counters"]

ReadLevel = Literal["counters", "recording", "history"]
"""What a reader is about to use. Only "history" may take as long as it needs."""


@dataclass(frozen=True)
class SourceOptions:
    sites: bool
    cupy_pools: tuple[object, ...] = ()


class Source(Protocol):
    """It may also have `is_counting()`, if other pools can sit on it, and `failures_so_far()` by
    device, and `describe_work(device)`, which gives more fields of a failure's context."""

    def start(self, options: SourceOptions) -> None:
        """Begins to follow the library. It must not import it, or start CUDA."""

    def adjust(self, options: SourceOptions) -> None:
        """Goes on with other options, as when a second watch begins or ends."""

    def refresh(self, need: ReadLevel) -> None:
        """Catches up with what no event showed. It is called on any thread."""

    def stop(self) -> None: ...


def is_at_least(version: str, major: int, minor: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (major, minor)


step_listeners: list[Callable[[], None]] = []
"""A library that has optimisers calls each of these after each step, on the thread that trains."""
