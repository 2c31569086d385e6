"""What a watch asks of the module that follows a library."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol

DetailLevel = Literal["full", "counters"]

ReadLevel = Literal["counters", "buckets", "view", "recording", "history"]
"""What a reader is about to use. Only "history" may take as long as it needs."""


@dataclass(frozen=True)
class SourceOptions:
    sites: bool
    new_window: bool
    """If not, the counts go on from those of the watch before."""
    cupy_pools: tuple[object, ...]


class Source(Protocol):
    def start(self, options: SourceOptions) -> None:
        """Must not import its library, or start CUDA."""

    def refresh(self, need: ReadLevel) -> None:
        """Catches up with what no event showed. It is called on any thread."""

    def stop(self) -> None: ...


def is_at_least(version: str, major: int, minor: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (major, minor)
