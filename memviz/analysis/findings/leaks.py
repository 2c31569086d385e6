"""Sites whose live bytes keep growing from step to step."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator

from memviz.analysis.devices import total_of
from memviz.analysis.findings.finding import Case, Finding, MiB, as_site, at
from memviz.analysis.findings.growth import Point, slope, steady_growth
from memviz.analysis.phases import FORWARD, LOAD, is_module_call
from memviz.core.accounts import MAX_MARKS
from memviz.core.readings import OPTIMIZER_STEP
from memviz.core.units import format_bytes

MAX_LEAKS = 5
LEAST_BYTES, LEAST_SHARE, ALWAYS_BYTES = 16 * 1024, 0.002, 64 * MiB
LEAST_STEPS = 6
LEAST_BLOCKS_WITHOUT_STEPS = 10
SAMPLED_POINTS = 24

_COMPREHENSION = re.compile(r"[\[({].*\bfor\b.+\bin\b")


def find(case: Case) -> Iterator[Finding]:
    steps, found = _step_times(case), []
    series = _series(case)
    growing = [
        (label, stacks, rising)
        for label, (stacks, points) in series.items()
        if (rising := steady_growth(points)) and _matters(case, rising)
    ]
    # With no steps to go by, a loop whose larger hoard has since been dropped was only setting up.
    dropped = [_dropped(case, *each) for each in series.values()] if growing else []
    for label, stacks, rising in growing:
        was_set_up = not steps and max(dropped, default=0) >= rising[-1].low_bytes
        if not was_set_up and _is_leak(case, stacks, rising, steps):
            found.append(_leak(case, label, stacks, rising, steps))
    yield from sorted(found, key=lambda finding: -finding.bytes)[:MAX_LEAKS]


def _series(case: Case) -> dict[str, tuple[list[int], list[Point]]]:
    if case.pool.detail == "counters":
        return (
            {"(no stack)": ([], _sampled(case))} if "in_use_bytes" not in case.pool.unknown else {}
        )
    by_line: defaultdict[str, list[int]] = defaultdict(list)
    for stack in case.evidence.floors:
        if case.phase(stack) != LOAD:
            by_line[case.label(stack)].append(stack)
    starts = [case.reading.start_ns, *case.evidence.epoch_ends_ns]
    series = {}
    for label, stacks in sorted(by_line.items()):
        lows = map(sum, zip(*(case.evidence.floors[stack] for stack in stacks), strict=True))
        series[label] = stacks, list(map(Point, starts, lows))
    return series


def _sampled(case: Case) -> list[Point]:
    """A pool with no blocks has only its timeline."""
    times, lows = case.pool.timeline.first_ns(), case.pool.timeline.low(0)
    width = max(len(times) // SAMPLED_POINTS, 1)
    return [Point(times[i], min(lows[i : i + width])) for i in range(0, len(times), width)]


def _step_times(case: Case) -> list[int]:
    """Optimiser steps if there are any, or else the user's marks, going by the commonest name."""
    marks = [(re.sub(r"\d+", "", mark.name), mark.time_ns) for mark in case.reading.marks]
    counts = Counter(name for name, _ in marks)
    of_optimiser = [n for n in counts if n == OPTIMIZER_STEP or n.startswith("Optimizer.step#")]
    name = max(of_optimiser or counts, key=counts.__getitem__, default=None)
    times = sorted(time_ns for each, time_ns in marks if each == name)
    return times if len(times) >= LEAST_STEPS else []


def _matters(case: Case, rising: list[Point]) -> bool:
    growth = rising[-1].low_bytes - rising[0].low_bytes
    share = LEAST_SHARE * case.pool.counters.peak_in_use_bytes
    return growth >= min(max(LEAST_BYTES, share), ALWAYS_BYTES)


def _is_leak(case: Case, stacks: list[int], rising: list[Point], steps: list[int]) -> bool:
    """Rules out what only looks like one: loading a list, a full cache, one forward pass."""
    last_ns = max((case.evidence.last_allocation_ns.get(s, 0) for s in stacks), default=0)
    later_steps = len(steps) - bisect_right(steps, last_ns) if last_ns else 0
    steps_within = len(steps) - bisect_right(steps, rising[0].time_ns) - later_steps
    if later_steps > max(steps_within / 4, 2):
        return False
    if steps_within >= LEAST_STEPS or not stacks:
        return True
    code = (case.stack_of(stack).site.code or "" for stack in stacks)
    if any(map(_COMPREHENSION.search, code)) and _in_one_go(case, stacks):
        return False
    made = sum(row.allocations for row in case.pool.stacks if row.stack in stacks)
    return made >= LEAST_BLOCKS_WITHOUT_STEPS and not _is_one_forward_pass(case, stacks, rising)


def _dropped(case: Case, stacks: list[int], points: list[Point]) -> int:
    """The bytes that a site piled up over most of the run, if it has let go of them."""
    top = max(range(len(points)), key=lambda index: points[index].low_bytes, default=0)
    rising = steady_growth(points[: top + 1]) if top >= len(points) * 3 // 4 else []
    if not rising or case.reading.remarks.ends_at_exit or _held_at_failure(case, stacks, rising):
        return 0
    return rising[-1].low_bytes * (_held(case, stacks) < rising[-1].low_bytes)


def _in_one_go(case: Case, stacks: list[int]) -> bool:
    """No other line has allocated as often as a loop around this one would have it."""
    lines = {case.label(stack) for stack in stacks}
    others = (row for row in case.pool.stacks if case.label(row.stack) not in lines)
    return all(row.allocations < LEAST_STEPS for row in others)


def _held(case: Case, stacks: list[int]) -> int:
    if not stacks:
        return case.pool.counters.in_use_bytes
    return sum(row.in_use_bytes for row in case.pool.stacks if row.stack in stacks)


def _held_at_failure(case: Case, stacks: list[int], rising: list[Point]) -> bool:
    surveys = [scene.survey for scene in case.evidence.scenes if scene.survey]
    return any(
        sum(row.in_use_bytes for row in survey.holdings if row.stack in stacks)
        >= rising[-1].low_bytes
        for survey in surveys
    )


def _is_one_forward_pass(case: Case, stacks: list[int], rising: list[Point]) -> bool:
    """Activations pile up layer by layer just as a leak does step by step. But a loop of steps
    also allocates outside the model, or runs its first and last layers again and again."""

    def in_model(stack: int) -> bool:
        return any(map(is_module_call, case.stack_of(stack).frames))

    highest = {stack: max(case.evidence.floors[stack]) for stack in stacks}
    if sum(highest[stack] for stack in filter(in_model, stacks)) < sum(highest.values()) / 2:
        return False
    midway_ns, last_ns = rising[len(rising) // 2].time_ns, case.evidence.last_allocation_ns
    rows = [row for row in case.pool.stacks if row.allocations and case.phase(row.stack) != LOAD]
    looping = (
        r for r in rows if r.allocations >= LEAST_STEPS and last_ns.get(r.stack, 0) > midway_ns
    )
    if not all(in_model(row.stack) for row in looping):
        return False
    inside = [row.allocations for row in rows if in_model(row.stack)]
    return bool(case.evidence.scenes) or min(inside, default=0) < LEAST_STEPS


def _room(case: Case) -> int | None:
    """How much higher the pool's peak could go."""
    pool, rooms = case.pool, []
    counters = pool.counters
    if counters.limit_bytes:
        rooms.append(counters.limit_bytes)
    if case.gpu is not None:
        rooms.append(case.gpu.free_bytes + counters.reserved_bytes)
    elif pool.capacity_bytes is not None:
        alike = [each for each in case.reading.pools if each.capacity_bytes == pool.capacity_bytes]
        reserved = total_of("reserved_bytes", alike, pool.device) or 0
        rooms.append(pool.capacity_bytes - reserved + counters.reserved_bytes)
    return max(min(rooms) - counters.peak_in_use_bytes, 0) if rooms else None


def _rates(case: Case, rising: list[Point], steps: list[int]) -> tuple[float | None, float | None]:
    """For each step, and each second."""
    times, lows = [point.time_ns for point in rising], [point.low_bytes for point in rising]
    per_second = slope([time_ns / 1e9 for time_ns in times], lows)
    per_step = slope([bisect_right(steps, time_ns) for time_ns in times], lows)
    if len(steps) > MAX_MARKS / 4 and times[0] < steps[0] and per_second:  # earlier marks are gone
        per_step = per_second * (steps[-1] - steps[0]) / 1e9 / (len(steps) - 1)
    return per_step, per_second if case.reading.remarks.timed else None


def _leak(
    case: Case, label: str, stacks: list[int], rising: list[Point], steps: list[int]
) -> Finding:
    per_step, per_second = _rates(case, rising, steps)
    rates = [(per_step, "a step"), (per_second, "a second")]
    rate = ", or ".join(f"{format_bytes(round(r))} {unit}" for r, unit in rates if r)
    held, grown = _held(case, stacks), rising[-1].low_bytes
    room = _room(case)
    per_room = 2**30 if room is None else room
    left = [f"{per_room / per_step:,.0f} steps"] if per_step else []
    left += [_rough_time(per_room / per_second)] if per_second else []
    outlook = None
    if left:
        lasts = "each GiB of room lasts" if room is None else "it is full in"
        outlook = f"At that rate {lasts} about {', or '.join(left)}."
    fix = "keep only what you need of them, or put a bound on what keeps them"
    if case.is_pytorch and stacks and any(case.phase(stack) == FORWARD for stack in stacks):
        fix = (
            "a result that is kept from each step keeps its whole graph. Keep loss.item() or "
            "output.detach().cpu() instead, or run under torch.no_grad()"
        )
    return case.finding(
        "leak",
        label,
        max(held, grown),
        f"What {case.place} holds{at(label).replace(' at ', ' from ')} keeps growing"
        f"{f', by {rate}' if rate else ''}.",
        f"It went from {format_bytes(rising[0].low_bytes)} to {format_bytes(max(held, grown))}"
        f"{', and was freed at the end' if held < grown / 2 else ''}. {outlook or ''}".rstrip(),
        None
        if as_site(label) or (stacks and label != "(no stack)")
        else "No line is known for it.",
        f"Fix: {fix}. In a live process, watch.holders() names what keeps them.",
        bytes_per_step=round(per_step) if per_step else None,
        bytes_per_second=round(per_second) if per_second else None,
        steps_until_full=round(room / per_step) if per_step and room is not None else None,
        seconds_until_full=round(room / per_second) if per_second and room is not None else None,
    )


def _rough_time(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
