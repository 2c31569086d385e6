"""Sites whose live bytes keep growing from step to step."""

import functools
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memviz.analysis.findings.finding import Case, Finding
from memviz.analysis.findings.growth import Point, steady_growth
from memviz.analysis.findings.leak_rates import describe_leak, held_by
from memviz.analysis.phases import BACKWARD, LOAD, OPTIMISER, is_module_call
from memviz.core.accounts import MAX_MARKS
from memviz.core.readings import OPTIMIZER_STEP, PYTORCHS_STEP, StackRow
from memviz.core.sites import NO_SITE
from memviz.core.units import MiB

MAX_LEAKS = 5
LEAST_BYTES, LEAST_SHARE, ALWAYS_BYTES = 16 * 1024, 0.002, 64 * MiB
LEAST_STEPS = 6
LEAST_BLOCKS_WITHOUT_STEPS = 10
SAMPLED_POINTS = 24

_COMPREHENSION = re.compile(r"[\[({].*\bfor\b.+\bin\b")


class Series(NamedTuple):
    """Of one site. It has no stacks if it is the whole of a pool that has only counters."""

    stacks: list[int]
    points: list[Point]


def find(case: Case) -> Iterator[Finding]:
    (steps, are_optimisers), series = _step_times(case), _floors_by_site(case)
    leaks = dict(_never_freed(case, steps))
    hoard = functools.cache(lambda: max(_dropped(case, each) for each in series.values()))
    for label, (stacks, points) in series.items():
        site = Series(stacks, steady_growth(points))
        if label in leaks or not site.points:
            continue
        within, later = _steps_during(case, site, steps)
        if later > max(within / 4, 2):  # as a cache that is full, and whose hits allocate nothing
            continue
        if within >= LEAST_STEPS or not (are_optimisers or _is_setting_up(case, site, hoard)):
            leaks[label] = site
    counted = steps if len(steps) >= LEAST_STEPS else []
    found = [
        describe_leak(case, label, *site, counted)
        for label, site in leaks.items()
        if _matters(case, site.points)
    ]
    yield from sorted(found, key=lambda finding: -finding.bytes)[:MAX_LEAKS]


def _step_times(case: Case) -> tuple[list[int], bool]:
    """An optimiser's steps if there are any, or else the user's marks of the commonest name."""
    marks = [(re.sub(r"\d+", "", mark.name), mark.time_ns) for mark in case.reading.marks]
    counts = Counter(name for name, _ in marks)
    of_optimiser = [n for n in counts if n == OPTIMIZER_STEP or n.startswith(PYTORCHS_STEP)]
    name = max(of_optimiser or counts, key=counts.__getitem__, default=None)
    times = sorted(time_ns for each, time_ns in marks if each == name)
    has_trained = any(name.startswith("Optimizer.") for name in counts) or bool(of_optimiser)
    return times, has_trained and case.is_pytorch


def _floors_by_site(case: Case) -> dict[str, Series]:
    if case.pool.detail == "counters":
        return {} if "in_use_bytes" in case.pool.unknown else {NO_SITE.label: _sampled(case)}
    by_line: defaultdict[str, list[int]] = defaultdict(list)
    for stack in case.evidence.floors:
        if case.phase(stack) != LOAD:
            by_line[case.label(stack)].append(stack)
    starts, series = [case.reading.start_ns, *case.evidence.epoch_ends_ns], {}
    for label, stacks in sorted(by_line.items()):
        lows = map(sum, zip(*(case.evidence.floors[stack] for stack in stacks), strict=True))
        series[label] = Series(stacks, list(map(Point, starts, lows)))
    return series


def _sampled(case: Case) -> Series:
    times, lows = case.pool.timeline.first_ns(), case.pool.timeline.low(0)
    width = max(len(times) // SAMPLED_POINTS, 1)
    starts = range(0, len(times), width)
    return Series([], [Point(times[i], min(lows[i : i + width])) for i in starts])


def _never_freed(case: Case, steps: list[int]) -> Iterator[tuple[str, Series]]:
    """A line that has kept a block from every step up to the last. This needs no floors, so it also
    finds a loop that is a small part of the run."""
    if len(steps) < LEAST_STEPS or case.pool.counters.gaps:
        return
    keeping: defaultdict[str, list[StackRow]] = defaultdict(list)
    for row in case.pool.stacks:
        is_kept = row.allocations >= LEAST_STEPS and row.in_use_bytes >= 0.98 * row.allocated_bytes
        if is_kept and row.stack in case.evidence.activity and case.phase(row.stack) != LOAD:
            keeping[case.label(row.stack)].append(row)
    for label, rows in keeping.items():
        times = [case.evidence.activity[row.stack] for row in rows]
        first_ns, last_ns = min(t.first_ns for t in times), max(t.last_ns for t in times)
        before, by_the_last = bisect_right(steps, first_ns), bisect_right(steps, last_ns)
        within, blocks = by_the_last - before, max(row.allocations for row in rows)
        if blocks > within >= LEAST_STEPS - 1 and len(steps) - by_the_last <= 1:
            made = sum(min(row.allocated_bytes, row.in_use_bytes) for row in rows)
            start = sum(row.in_use_bytes for row in rows) - made
            # From the first step's block to the last one's, it gained all but one step's worth.
            each = made // (within + 1)
            points = [Point(first_ns, start), Point(last_ns, start + made - each)]
            if before or len(case.reading.marks) < MAX_MARKS or blocks == within + 1:
                yield label, Series([row.stack for row in rows], points)


def _matters(case: Case, rising: list[Point]) -> bool:
    growth = rising[-1].low_bytes - rising[0].low_bytes
    share = LEAST_SHARE * case.pool.counters.peak_in_use_bytes
    return growth >= min(max(LEAST_BYTES, share), ALWAYS_BYTES)


def _steps_during(case: Case, site: Series, steps: list[int]) -> tuple[int, int]:
    """How many steps there were as it grew, and since it last allocated."""
    active = (case.evidence.activity.get(stack) for stack in site.stacks)
    last_ns = max((each.last_ns for each in active if each), default=0)
    later = len(steps) - bisect_right(steps, last_ns) if last_ns else 0
    return len(steps) - bisect_right(steps, site.points[0].time_ns) - later, later


def _is_setting_up(case: Case, site: Series, hoard: Callable[[], int]) -> bool:
    """With no steps to go by, much that is healthy grows for a while."""
    if not site.stacks:
        return False
    rows = [row for row in case.pool.stacks if row.stack in site.stacks]
    return (
        sum(row.allocations for row in rows) < LEAST_BLOCKS_WITHOUT_STEPS
        or hoard() >= site.points[-1].low_bytes
        or _is_filling(case, site)
        or _is_within_one_step(case, site)
    )


def _is_filling(case: Case, site: Series) -> bool:
    """Little else comes and goes, as in loading. That is a leak only while it is all that the
    program does, and is no comprehension."""
    allocated = sum(row.allocated_bytes for row in case.pool.stacks)
    kept = max(case.pool.counters.in_use_bytes, case.pool.counters.peak_in_use_bytes)
    active = (case.evidence.activity.get(stack) for stack in site.stacks)
    since = case.pool.counters.allocations - max((a.last_count for a in active if a), default=0)
    code = (case.stack_of(stack).site.code or "" for stack in site.stacks)
    labels = {case.label(stack) for stack in site.stacks}
    others = (row for row in case.pool.stacks if case.label(row.stack) not in labels)
    if any(map(_COMPREHENSION.search, code)) and (
        since >= LEAST_STEPS or all(row.allocations < LEAST_STEPS for row in others)
    ):
        return True
    has_moved_on = since >= LEAST_STEPS or bool(case.evidence.scenes or case.reading.marks)
    return allocated - kept < site.points[-1].low_bytes / 2 and has_moved_on


def _dropped(case: Case, site: Series) -> int:
    """The bytes that a site piled up over most of the run, if it has let go of them."""
    stacks, points = site
    top = max(range(len(points)), key=lambda index: points[index].low_bytes, default=0)
    rising = steady_growth(points[: top + 1]) if top >= len(points) * 3 // 4 else []
    if not rising or case.reading.remarks.ends_at_exit:
        return 0
    surveys = [scene.survey for scene in case.evidence.scenes if scene.survey]
    at_failures = (sum(h.in_use_bytes for h in s.holdings if h.stack in stacks) for s in surveys)
    return rising[-1].low_bytes * (
        max(held_by(case, stacks), *at_failures, 0) < rising[-1].low_bytes
    )


def _is_within_one_step(case: Case, site: Series) -> bool:
    """Activations and gradients pile up layer by layer just as a leak does step by step. But a loop
    of steps also allocates outside the model, or runs its first and last layers again and again."""

    def in_model(stack: int) -> bool:
        is_training = case.phase(stack) in (BACKWARD, OPTIMISER)
        return is_training or any(map(is_module_call, case.stack_of(stack).frames))

    highest = {stack: max(case.evidence.floors[stack]) for stack in site.stacks}
    if sum(highest[stack] for stack in filter(in_model, site.stacks)) < sum(highest.values()) / 2:
        return False
    midway_ns, activity = site.points[len(site.points) // 2].time_ns, case.evidence.activity
    rows = [r for r in case.pool.stacks if r.stack in activity and case.phase(r.stack) != LOAD]
    for row in rows:
        is_looping = row.allocations >= 2 * LEAST_STEPS and activity[row.stack].last_ns > midway_ns
        if is_looping and not in_model(row.stack):
            return False
    inside = [row.allocations for row in rows if in_model(row.stack)]
    return bool(case.evidence.scenes) or min(inside, default=0) < LEAST_STEPS
