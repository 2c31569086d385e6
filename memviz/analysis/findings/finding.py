"""What a finding is, and what the rules that make one have to go on."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from memviz.analysis.phases import phase_of, stackless_is_backward
from memviz.analysis.sites import ranked
from memviz.core.events import SHARED_STREAM
from memviz.core.evidence import Evidence
from memviz.core.pytorch_settings import PyTorchSettings
from memviz.core.readings import Gpu, PoolReading, Reading
from memviz.core.sites import BACKWARD_PASS, NO_SITE, Stack, shorten
from memviz.core.units import MiB, format_bytes

Kind = Literal[
    "out_of_memory",
    "leak",
    "fragmentation",
    "ping_pong",
    "bucket_growth",
    "flush_thrash",
    "stream_caches",
    "rounding_waste",
    "outside",
    "plan_cache",
    "recovered",
]
KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    """Lines of text: what is wrong, then the evidence, then the fix."""
    site: str | None
    bytes: int
    """Those at stake."""
    pool: str | None
    device: str
    figures: dict[str, int | None] = field(default_factory=dict)
    """The evidence, for programs. None means unknown."""
    cause: Literal["full", "fragmentation"] | None = None
    capped: bool | None = None

    def is_of(self, kind: str) -> bool:
        """Running out of memory through fragmentation is of both kinds."""
        return kind == self.kind or (self.kind == "out_of_memory" and kind == self.cause)


Goal = Literal["peak", "failure", "stranded", "flushes"]


class Remedy(NamedTuple):
    """The allocator or setting that does best for a goal in a replay."""

    action: str | None
    """None if none that was replayed helps."""
    effect: str
    saving_bytes: int


Predict = Callable[[PoolReading, Goal], Remedy | None]
"""Gives None where the history does not allow a replay."""


class Fix(NamedTuple):
    text: str
    saving_bytes: int | None = None
    """As a replay predicts it."""


@dataclass(frozen=True)
class Case:
    """One pool, in the run that it is part of."""

    pool: PoolReading
    evidence: Evidence
    reading: Reading
    stack_of: Callable[[int], Stack]
    predict: Predict = lambda pool, goal: None

    @property
    def place(self) -> str:
        return f"{self.pool.name} on {self.pool.device}"

    @property
    def is_pytorch(self) -> bool:
        return self.pool.name == "pytorch"

    @functools.cached_property
    def pytorch_settings(self) -> PyTorchSettings:
        """The defaults, if the file gives none that make sense."""
        with suppress(AttributeError, RecursionError, TypeError, ValueError):
            return PyTorchSettings.from_snapshot(json.loads(self.pool.settings or "{}"))
        return PyTorchSettings()

    @functools.cached_property
    def is_on_windows(self) -> bool:
        stacks = (self.stack_of(row.stack) for row in self.pool.stacks[:50])
        return any(re.match(r"[A-Za-z]:[\\/]", frame[0]) for s in stacks for frame in s.frames)

    @property
    def is_arena(self) -> bool:
        return any(stream == SHARED_STREAM for stream, _ in self.evidence.now.streams)

    @property
    def is_cupy(self) -> bool:
        return self.pool.name.partition("-")[0] == "cupy"

    @property
    def least_bytes(self) -> int:
        """Less waste than this is the normal slack of such a pool."""
        return 64 * MiB if self.is_pytorch else 4 * MiB if self.is_cupy else MiB

    @property
    def gpu(self) -> Gpu | None:
        return next((gpu for gpu in self.reading.gpus if gpu.device == self.pool.device), None)

    @property
    def release_call(self) -> str:
        return release_call(self.pool.name)

    @functools.cached_property
    def stackless_is_backward(self) -> bool:
        return stackless_is_backward(self.pool, self.stack_of)

    def phase(self, stack: int) -> str:
        return phase_of(self.stack_of(stack), self.stackless_is_backward)

    def label(self, stack: int) -> str:
        site = self.stack_of(stack).site
        return BACKWARD_PASS.label if site == NO_SITE and self.stackless_is_backward else site.label

    def by_site(self, sizes: Iterable[tuple[int, int]]) -> list[tuple[str, int]]:
        """Sums (stack, bytes) pairs, largest first."""
        totals: Counter[str] = Counter()
        for stack, nbytes in sizes:
            totals[self.label(stack)] += nbytes
        return ranked((+totals).items())

    def fix(self, goal: Goal, by_hand: str, untested: str | None = None) -> Fix:
        """What a replay shows to help comes before the change to the program. With no replay to
        go by, the `untested` setting does, which for PyTorch is expandable segments."""
        if (remedy := self.predict(self.pool, goal)) is None:
            is_expandable = self.pytorch_settings.expandable_segments
            if self.is_pytorch and not (is_expandable or self.is_on_windows):
                untested = "start with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
            return Fix(f"{untested}, or {by_hand}" if untested else by_hand)
        if remedy.action is None:
            return Fix(f"{by_hand}. {remedy.effect}")
        return Fix(f"{remedy.action}. {remedy.effect}. Or {by_hand}", remedy.saving_bytes)

    def finding(
        self, kind: Kind, label: str | None, nbytes: int, *lines: str | None, **figures: int | None
    ) -> Finding:
        message = "\n".join(filter(None, lines))
        pool = self.pool
        return Finding(kind, message, as_site(label), nbytes, pool.name, pool.device, figures)


def release_call(pool: str) -> str:
    if pool == "pytorch":
        return "torch.cuda.empty_cache()"
    if pool == "cupy":
        return "cupy.get_default_memory_pool().free_all_blocks()"
    if pool.startswith("cupy-"):
        return "its free_all_blocks()"
    return {"rmm": "rmm.reinitialize()", "numba": "its deallocations.clear()"}.get(
        pool, "its release_cached()"
    )


def as_site(label: str | None) -> str | None:
    """Labels such as "(no stack)" name no line."""
    return None if label is None or label.startswith("(") else label


def at(label: str) -> str:
    if label == BACKWARD_PASS.label:
        return " in the backward pass"
    return f" at {shorten(label)}" if as_site(label) else ""


def listed(parts: Iterable[tuple[str, int]], most: int = 3) -> str:
    """
    >>> listed([("a.py:4", 9), ("b.py:7", 8)]), listed([("Cell [2], line 4", 9), ("b.py:7", 8)])
    ('a.py:4 9 B, b.py:7 8 B', 'Cell [2], line 4: 9 B; b.py:7: 8 B')
    """
    shown = list(parts)[:most]
    comma, space = ("; ", ": ") if any(", " in label for label, _ in shown) else (", ", " ")
    return comma.join(f"{shorten(label)}{space}{format_bytes(nbytes)}" for label, nbytes in shown)
