"""One pool as findings and replays look at it."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from memviz.analysis.finding import Finding, Kind, as_site
from memviz.analysis.layers import LayerNames, LayerNode
from memviz.analysis.phases import phase_of, stackless_is_backward
from memviz.ledger.pytorch_settings import PyTorchSettings
from memviz.model.cached import cached_property
from memviz.model.culprits import Culprit, Fixes, Sign
from memviz.model.events import SHARED_STREAM
from memviz.model.evidence import Evidence, LabelledHolding
from memviz.model.keepers import keepers_of, keepers_of_graphs
from memviz.model.labels import layer_in
from memviz.model.readings import EVALUATING, SAVING, TRAINING, Gpu, PoolReading, Reading, StackRow
from memviz.model.site_totals import ranked
from memviz.model.sites import BACKWARD_PASS, NO_SITE, Frame, Stack


@dataclass(frozen=True)
class Case:
    """One pool, in the run that it is part of."""

    pool: PoolReading
    evidence: Evidence
    reading: Reading
    stack_of: Callable[[int], Stack]

    @property
    def place(self) -> str:
        return f"{self.pool.name} on {self.pool.device}"

    @property
    def is_pytorch(self) -> bool:
        """Whether it works as PyTorch's caching allocator does, and has its settings."""
        return self.pool.traits.replay_model == "pytorch"

    @cached_property
    def pytorch_settings(self) -> PyTorchSettings:
        """The defaults, if the file gives none that make sense."""
        with suppress(AttributeError, RecursionError, TypeError, ValueError):
            return PyTorchSettings.from_snapshot(json.loads(self.pool.settings or "{}"))
        return PyTorchSettings()

    @cached_property
    def is_on_windows(self) -> bool:
        stacks = (self.stack_of(row.stack) for row in self.pool.stacks[:50])
        return any(re.match(r"[A-Za-z]:[\\/]", frame[0]) for s in stacks for frame in s.frames)

    @property
    def is_arena(self) -> bool:
        return any(stream == SHARED_STREAM for stream, _ in self.evidence.now.streams)

    @property
    def slack_bytes(self) -> int:
        return self.pool.traits.slack_bytes

    @property
    def gpu(self) -> Gpu | None:
        return self.reading.gpu_of(self.pool)

    @property
    def release_call(self) -> str:
        return self.pool.traits.release_call

    @cached_property
    def stackless_is_backward(self) -> bool:
        return stackless_is_backward(self.pool, self.stack_of)

    @cached_property
    def rows(self) -> dict[int, StackRow]:
        return {row.stack: row for row in self.pool.stacks}

    @cached_property
    def allocated_bytes(self) -> int:
        return sum(row.allocated_bytes for row in self.pool.stacks)

    @cached_property
    def phase(self) -> Callable[[int], str]:
        return functools.cache(lambda n: phase_of(self.stack_of(n), self.stackless_is_backward))

    @cached_property
    def layers(self) -> LayerNames:
        return LayerNames(self.reading.layers)

    def by_layer(self, rows: Iterable[LabelledHolding]) -> list[LayerNode]:
        """The groups of layers that hold those blocks, largest first."""
        by_label: Counter[int] = Counter()
        for row in rows:
            by_label[row.label] += row.in_use_bytes * bool(layer_in(row.label))
        return self.layers.groups(+by_label)

    def passes_through(self, stack: int, pattern: str) -> bool:
        """Whether a frame, written as `folder/file.py:function`, matches a regular expression."""
        return any(map(_matcher(pattern), self.stack_of(stack).frames))

    def any_passes_through(self, pattern: str) -> bool:
        return any(self.passes_through(stack, pattern) for stack in self.rows)

    def culprit(self, sign: Sign, stack: int | None = None) -> Culprit | None:
        """The library's first culprit with this sign whose frames are in the stack, or with no
        stack given, in any of the pool's."""
        stacks = self.rows if stack is None else [stack]
        for each in self.pool.traits.culprits:
            has_frames = (self.passes_through(n, each.frames) for n in stacks)
            if each.sign == sign and (not each.frames or any(has_frames)):
                return each
        return None

    def fix_among(self, fixes: Fixes, **facts: object) -> str:
        """The fix for the framework that the job uses, with the facts filled in."""
        used = self.pool.traits.frameworks.items()
        own = (
            fixes[name]
            for name, frames in used
            if name in fixes and self.any_passes_through(frames)
        )
        return next(own, fixes[""]).format(**facts)

    def activity_at(self, time_ns: int) -> str | None:
        """Whether the job was evaluating, saving or training then, by its callback's marks."""
        known = (EVALUATING, SAVING, TRAINING)
        marks = [m for m in self.reading.marks if m.name in known and m.time_ns <= time_ns]
        return max(marks).name if marks else None

    def label(self, stack: int) -> str:
        site = self.stack_of(stack).site
        return BACKWARD_PASS.label if site == NO_SITE and self.stackless_is_backward else site.label

    def by_site(self, sizes: Iterable[tuple[int, int]]) -> list[tuple[str, int]]:
        """Sums (stack, bytes) pairs, largest first."""
        totals: Counter[str] = Counter()
        for stack, nbytes in sizes:
            totals[self.label(stack)] += nbytes
        return ranked((+totals).items())

    def kept_by(
        self, sites: Collection[str], *, by_a_graph: bool = False, piles_up: bool = False
    ) -> str | None:
        """Names the variables that hold those lines' blocks, if a search has found them. Where
        blocks pile up, a variable that holds only one of them is not the cause."""
        known, number = self.reading.remarks.keepers, self.pool.number
        graphs = [k for k in keepers_of_graphs(known, number) if k.blocks > 1] * by_a_graph
        if not (found := graphs or keepers_of(known, number, sites)):
            return None
        if piles_up:
            found = [keeper for keeper in found if keeper.blocks > 1] or found
        first, *rest = found
        others = [
            k.name for k in rest if k.name != first.name and 4 * k.size_bytes > first.size_bytes
        ]
        also = f" Also by {', '.join(list(dict.fromkeys(others))[:2])}." * bool(others)
        lead = "Graphs are kept alive" if graphs else "Kept"
        return f"{lead} by {first.name} ({first.held} {first.when}).{also}"

    def finding(
        self, kind: Kind, label: str | None, nbytes: int, *lines: str | None, **figures: int | None
    ) -> Finding:
        message = "\n".join(filter(None, lines))
        pool = self.pool
        return Finding(kind, message, as_site(label), nbytes, pool.name, pool.device, figures)


@functools.cache
def _matcher(pattern: str) -> Callable[[Frame], bool]:
    search = re.compile(pattern).search

    @functools.lru_cache(maxsize=4096)
    def matches(frame: Frame) -> bool:
        path = frame[0][-512:].replace("\\", "/")
        return search(f"/{path}:{frame[2][-128:].rpartition('.')[2]}") is not None

    return matches
