"""The stacks whose live bytes grew steadily, each over its own span, and what is known of them."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from memviz.analysis.case import Case
from memviz.analysis.phases import BACKWARD, LOAD, OPTIMISER, is_module_call
from memviz.findings.trends import LEAST_RISES, steady_growth
from memviz.ledger.ledger_set import MAX_MARKS
from memviz.model.cached import cached_property
from memviz.model.evidence import Activity, Epoch, FailureContext
from memviz.model.readings import OPTIMIZER_STEP, PYTORCHS_STEP
from memviz.model.sites import Frame

# A program that has run out of memory may not have got far.
LEAST_RISES_TO_A_FAILURE = 3
SAMPLED_EPOCHS = 24
MOST_GROWTHS = 256

GENERATION = r"/cache_utils\.py:|:_?generate\w*$"
JOINING = re.compile(r"cat\(|concat|stack|append|resize")
_FILLING = re.compile(r"\b(ones|full|eye|arange|linspace|rand[a-z]*|normal)(\(|$)")
_KV_CACHE = re.compile(
    r"(\b|_)kv|past_key|(\b|_)(k|v|key|value)s?_?cache|cache_?(k|v|key|value)"
    r"|\b[kv] ?=.*cat\w*\(|^_?decode",
    re.I,
)


class StepTimes(NamedTuple):
    """An optimiser's steps if there are any, or else the user's marks of the commonest name."""

    times_ns: list[int]
    are_optimisers: bool
    lacks_the_first: bool

    @classmethod
    def of(cls, case: Case) -> "StepTimes":
        marks = [(re.sub(r"\d+", "", mark.name), mark.time_ns) for mark in case.reading.marks]
        counts = Counter(name for name, _ in marks)
        of_optimiser = [n for n in counts if n == OPTIMIZER_STEP or n.startswith(PYTORCHS_STEP)]
        name = max(of_optimiser or counts, key=counts.__getitem__, default=None)
        alike = sum((each == OPTIMIZER_STEP) == (name == OPTIMIZER_STEP) for each, _ in marks)
        times = sorted(time_ns for each, time_ns in marks if each == name)
        return cls(times, bool(of_optimiser), alike >= MAX_MARKS)

    def by(self, time_ns: int) -> int:
        return bisect_right(self.times_ns, time_ns)


@dataclass(frozen=True)
class Growth:
    """It has no stacks if it is that of a whole pool which has only counters."""

    case: Case
    stacks: tuple[int, ...]
    epochs: list[Epoch]
    """Those over which it grew, each with the least that it held from then on."""
    last: Activity
    held_bytes: int
    """At the failure that ended the work, or else now."""

    @property
    def stack(self) -> int:
        return self.stacks[0] if self.stacks else 0

    @property
    def label(self) -> str:
        return self.case.label(self.stack)

    @property
    def midway(self) -> Epoch:
        return self.epochs[(len(self.epochs) - 1) // 2]

    @property
    def top_bytes(self) -> int:
        return max(self.epochs[-1].low_bytes, self.held_bytes)

    @property
    def grown_bytes(self) -> int:
        return self.top_bytes - self.epochs[0].low_bytes

    @property
    def was_freed(self) -> bool:
        return self.held_bytes < self.epochs[-1].low_bytes / 2

    @property
    def is_clear(self) -> bool:
        """If not, it has too few rises to be more than a sign."""
        return len({epoch.low_bytes for epoch in self.epochs}) > LEAST_RISES - 1

    @property
    def is_by_replacement(self) -> bool:
        """A few blocks get ever larger, as with repeated concatenation."""
        midway, last = self.midway, self.epochs[-1]
        more_bytes = last.low_bytes / max(midway.low_bytes, 1) - 1
        return (
            bool(self.stacks) and last.blocks / max(midway.blocks, 1) - 1 < min(more_bytes, 1) / 4
        )

    @property
    def follows_its_inputs(self) -> bool:
        """The latest result of a loop whose inputs get larger, so that all its other work does."""
        first, midway, last = self.epochs[0], self.midway, self.epochs[-1]
        work = last.allocated_bytes - first.allocated_bytes
        own = sum(self.case.rows[stack].allocated_bytes for stack in self.stacks)
        if not self.is_by_replacement or mentions(self.case, self.stack, JOINING):
            return False
        if own > work / 8:  # it is the work, which is a copy unless the line makes its own values
            return mentions(self.case, self.stack, _FILLING)
        earlier = (midway.allocated_bytes - first.allocated_bytes) / max(
            midway.count - first.count, 1
        )
        later = (last.allocated_bytes - midway.allocated_bytes) / max(last.count - midway.count, 1)
        return later / max(earlier, 1) - 1 > (last.low_bytes / max(midway.low_bytes, 1) - 1) / 4

    @property
    def block_rate(self) -> float:
        """The blocks that it gained for each of the pool's allocations."""
        first, last = self.epochs[0], self.epochs[-1]
        return (last.blocks - first.blocks) / max(last.count - first.count, 1)

    def overlaps(self, other: "Growth") -> bool:
        """Whether the two grew over much the same part of the run."""
        starts = self.epochs[0].count, other.epochs[0].count
        ends = self.last.last_count, other.last.last_count
        return min(ends) - max(starts) >= 0.6 * (max(ends) - min(starts))

    @cached_property
    def model_frames(self) -> tuple[Frame, ...]:
        return model_frames(self.case, self.stack)

    def passes_through(self, pattern: str) -> bool:
        return self.case.passes_through(self.stack, pattern)

    @property
    def is_collected_on_purpose(self) -> bool:
        return self.case.culprit("growth", self.stack) is not None

    @property
    def is_of_workspaces(self) -> bool:
        """cuBLAS and cuBLASLt keep one for each stream, made by the first layer to run on it."""
        streams = len(self.case.evidence.now.streams)
        if streams < LEAST_RISES or not self.model_frames:
            return False
        blocks = self.case.rows[self.stack].blocks
        return any(abs(blocks / each - streams) <= 2 for each in (1, 2))

    @property
    def is_of_fft_plans(self) -> bool:
        counted = (context.plan_cache_bytes for context in self.case.evidence.contexts)
        plans = max(self.case.pool.counters.plan_cache_bytes, *counted, 0)
        return plans >= 0.8 * self.top_bytes and self.passes_through(r"/cupyx?/.*fft")

    @property
    def is_kv_cache(self) -> bool:
        is_generating = bool(self.model_frames) and self.passes_through(GENERATION)
        return self.is_by_replacement and (
            is_generating or mentions(self.case, self.stack, _KV_CACHE)
        )


def mentions(case: Case, stack: int, pattern: re.Pattern[str]) -> bool:
    """In the user's line, or in the name of one of the innermost functions."""
    site, frames = case.stack_of(stack)
    return any(pattern.search(text) for text in (site.code or "", *(f[2] for f in frames[:3])))


def model_frames(case: Case, stack: int) -> tuple[Frame, ...]:
    """Those inside the outermost call of a module."""
    frames = case.stack_of(stack).frames
    return frames[: max((n + 1 for n, f in enumerate(frames) if is_module_call(f)), default=0)]


def is_in_model(case: Case, stack: int) -> bool:
    """Layer by layer, such a stack's blocks pile up in one pass just as a leak's do."""
    return case.phase(stack) in (BACKWARD, OPTIMISER, LOAD) or bool(model_frames(case, stack))


def find_growth(case: Case, failure: FailureContext | None) -> list[Growth]:
    """The largest, up to the failure that ended the work if there was one."""
    if case.pool.detail == "counters":
        return list(_sampled(case, failure))
    held = {stack: row.in_use_bytes for stack, row in case.rows.items()}
    if failure is not None and failure.survey is not None:
        held = Counter()
        for holding in failure.survey.holdings:
            held[holding.stack] += holding.in_use_bytes
    least = LEAST_RISES_TO_A_FAILURE if failure else LEAST_RISES
    found = []
    for stack, epochs in case.evidence.series(least):
        if stack in case.rows and (last := case.evidence.activity.get(stack)):
            left = held[stack]
            if not is_in_model(case, stack):  # the error may have unwound the function that held it
                left = min(left, case.rows[stack].in_use_bytes)
            epochs = _while_it_grew(epochs, last, left, failure)
            for rises in dict.fromkeys([LEAST_RISES - 1, least]):
                if rising := steady_growth(epochs, rises):
                    # At a failure it may also hold large blocks that were about to go.
                    most = (
                        rising[-1].low_bytes * 2 - rising[0].low_bytes if failure else held[stack]
                    )
                    found.append(Growth(case, (stack,), rising, last, min(held[stack], most)))
                    break
    found = [growth for growth in found if not growth.follows_its_inputs]
    found += _over_many_stacks(case, {growth.stack for growth in found})
    return sorted(found, key=lambda growth: -growth.top_bytes)[:MOST_GROWTHS]


def _while_it_grew(
    epochs: list[Epoch], last: Activity, held_bytes: int, failure: FailureContext | None
) -> list[Epoch]:
    """What was freed after its last allocation does not undo its growth."""
    if failure is not None and last.last_ns > failure.time_ns:
        return [epoch for epoch in epochs if epoch.time_ns <= failure.time_ns][:-1]
    if len(epochs) > 1 and held_bytes < epochs[-2].low_bytes <= last.last_in_use_bytes:
        return epochs[:-1]
    return epochs


def _over_many_stacks(case: Case, growing: set[int]) -> Iterator[Growth]:
    """A line that is reached by another path each time, as in a recursion, has no series."""
    by_line: defaultdict[object, list[tuple[Activity, int]]] = defaultdict(list)
    for stack, activity in case.evidence.activity.items():
        row = case.rows.get(stack)
        if row and row.blocks and row.allocations < LEAST_RISES and stack not in growing:
            innermost = case.stack_of(stack).frames[:1]
            by_line[case.label(stack), innermost].append((activity, stack))
    for members in by_line.values():
        epochs, blocks, held = [], 0, 0
        members.sort(key=lambda member: member[0].last_count)
        for last, stack in members:
            blocks += case.rows[stack].blocks
            held += case.rows[stack].in_use_bytes
            epochs.append(Epoch(*last[1:4], blocks, held))
        stacks = tuple(stack for _, stack in members)
        if rising := steady_growth(epochs[:: len(epochs) // SAMPLED_EPOCHS + 1]):
            last = last._replace(first_ns=members[0][0].first_ns)
            yield Growth(case, stacks, rising, last, held)


def _sampled(case: Case, failure: FailureContext | None) -> Iterator[Growth]:
    counters, timeline = case.pool.counters, case.pool.timeline
    times = timeline.first_ns()
    lows = timeline.low(0)[: bisect_right(times, failure.time_ns) if failure else None]
    width = max(len(lows) // SAMPLED_EPOCHS, 1)
    epochs = [
        Epoch(times[i], 0, 0, 0, min(lows[i : i + width])) for i in range(0, len(lows), width)
    ]
    if "in_use_bytes" not in case.pool.unknown and (rising := steady_growth(epochs)):
        held = failure.in_use_bytes if failure else counters.in_use_bytes
        last = Activity(times[0], times[len(lows) - 1], 0, 0, held)
        yield Growth(case, (), rising, last, held)
