"""What a finding is, and how its message names lines and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from memviz.model.sites import BACKWARD_PASS, shorten
from memviz.model.tables import CODE_INDENT
from memviz.model.units import format_bytes

Kind = Literal[
    "out_of_memory",
    "leak",
    "fragmentation",
    "ping_pong",
    "bucket_growth",
    "flush_thrash",
    "stream_caches",
    "private_pools",
    "rounding_waste",
    "outside",
    "plan_cache",
    "recovered",
]
KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True)
class Change:
    """One way to make a step that failed fit. Its figures are estimates, and None if unknown."""

    name: str
    saving_bytes: int | None
    is_enough: bool | None


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    """Lines of text: what is wrong, then the evidence, then the fix."""
    site: str | None
    bytes: int
    """The bytes at stake."""
    pool: str | None
    device: str
    figures: dict[str, int | None] = field(default_factory=dict)
    """The evidence, for programs. None means unknown."""
    cause: Literal["full", "fragmentation"] | None = None
    capped: bool | None = None
    layer: str | None = None
    """Where a request failed, or the group of layers that a leak's blocks are from."""
    changes: tuple[Change, ...] = ()
    """For a pool that was full, in the order of the message."""

    def is_of(self, kind: str) -> bool:
        """An out-of-memory error that fragmentation caused counts as both kinds."""
        return kind == self.kind or (self.kind == "out_of_memory" and kind == self.cause)


def as_site(label: str | None) -> str | None:
    """Labels such as "(no stack)" name no line."""
    return None if label is None or label.startswith("(") else label


def at(label: str) -> str:
    if label == BACKWARD_PASS.label:
        return " in the backward pass"
    return f" at {shorten(label)}" if as_site(label) else ""


def fix_lines(lead: str, fix: str) -> list[str]:
    """A fix's later lines are code, which is indented, and which no view wraps."""
    words, *code = fix.split("\n")
    return [f"{lead}{words}{'.' * (not code)}", *(f"{CODE_INDENT}{line}" for line in code)]


def as_layer(path: str) -> str:
    """A Sequential's layers have only numbers, which would read as part of the size beside them.

    >>> as_layer("2"), as_layer("blocks.2")
    ('[2]', 'blocks.2')
    """
    return f"[{path}]" if path.isdecimal() else path


def listed(parts: Iterable[tuple[str, int]], most: int = 3) -> str:
    """
    >>> listed([("a.py:4", 9), ("b.py:7", 8)]), listed([("Cell [2], line 4", 9), ("b.py:7", 8)])
    ('a.py:4 9 B, b.py:7 8 B', 'Cell [2], line 4: 9 B; b.py:7: 8 B')
    """
    shown = list(parts)[:most]
    comma, space = ("; ", ": ") if any(", " in label for label, _ in shown) else (", ", " ")
    return comma.join(f"{shorten(label)}{space}{format_bytes(nbytes)}" for label, nbytes in shown)
