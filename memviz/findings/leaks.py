"""Leaks: their rates, the time until the pool is full, and what to say of them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memviz.analysis.case import Case
from memviz.analysis.devices import ceiling_of
from memviz.analysis.finding import Finding, as_layer, as_site, listed
from memviz.findings.causes import GrowthCause, group
from memviz.findings.growth import Growth, StepTimes
from memviz.findings.leak_rules import LEAST_STEPS, is_leak
from memviz.findings.trends import slope
from memviz.model.evidence import FailureContext, LabelledHolding
from memviz.model.labels import Role, label_of
from memviz.model.sites import NO_SITE
from memviz.model.units import MiB, counted, format_bytes, format_duration

MAX_LEAKS = 5
LEAST_BYTES, LEAST_SHARE, ALWAYS_BYTES = 16 * 1024, 0.002, 64 * MiB

_HOW_TO_LOOK = " In a live process, memviz.current().holders() names what keeps them."


class Rate(NamedTuple):
    """In bytes, and 0 if unknown."""

    per_step: float
    per_second: float


def leaks_among(
    case: Case, growths: Sequence[Growth], failure: FailureContext | None
) -> list[GrowthCause]:
    steps = StepTimes.of(case)
    least = min(max(LEAST_BYTES, LEAST_SHARE * case.pool.counters.peak_in_use_bytes), ALWAYS_BYTES)
    if sum(growth.top_bytes for growth in growths) < least:
        return []
    causes = group([growth for growth in growths if is_leak(growth, steps, failure)])
    return [cause for cause in causes if cause.grown_bytes >= least]


def describe(
    case: Case, leaks: Sequence[GrowthCause], failure: FailureContext | None
) -> Iterator[Finding]:
    steps = StepTimes.of(case)
    rates = [_rate_of(leak.growths, steps) for leak in leaks]
    # While a block is replaced by a larger copy, both are live.
    copied = [g for leak in leaks for g in leak.growths[:1] if g.is_by_replacement]
    copies = [
        Rate(*(part / max(g.epochs[-1].blocks - 1, 1) for part in _rate_of([g], steps)))
        for g in copied
    ]
    filling = Rate(*map(sum, zip(Rate(0, 0), *rates, *copies, strict=True)))
    for leak, rate in list(zip(leaks, rates, strict=True))[:MAX_LEAKS]:
        yield _finding(leak, rate, filling, failure)


def _rate_of(growths: Sequence[Growth], steps: StepTimes) -> Rate:
    per_step = per_second = 0.0
    for growth in growths:
        lows = [epoch.low_bytes for epoch in growth.epochs]
        each_second = slope([epoch.time_ns / 1e9 for epoch in growth.epochs], lows) or 0
        per_second += each_second * growth.case.reading.remarks.timed
        per_step += _per_step(growth, steps, each_second)
    return Rate(per_step, per_second)


def _per_step(growth: Growth, steps: StepTimes, per_second: float) -> float:
    times = steps.times_ns
    if steps.by(growth.last.last_ns) - steps.by(growth.epochs[0].time_ns) < LEAST_STEPS - 2:
        return 0
    points = [(steps.by(epoch.time_ns), epoch.low_bytes) for epoch in growth.epochs]
    points = [point for point in points if point[0] or not steps.lacks_the_first]
    if len(points) == 1 and not growth.is_by_replacement:
        points.append((steps.by(growth.last.last_ns), growth.last.last_in_use_bytes))
    if len({step for step, _ in points}) > 1:
        return slope([step for step, _ in points], [low for _, low in points]) or 0
    # An epoch is longer than the steps that are kept, so it takes their mean time.
    return per_second * (times[-1] - times[0]) / 1e9 / (len(times) - 1)


def _room_bytes(case: Case, failure: FailureContext | None) -> int | None:
    """How much higher the pool's peak could go."""
    if failure is not None:
        return 0
    ceiling = None if "limit_bytes" in case.pool.unknown else ceiling_of(case.pool, case.reading)
    return None if ceiling is None else max(ceiling - case.pool.counters.peak_in_use_bytes, 0)


def _finding(
    leak: GrowthCause, rate: Rate, filling: Rate, failure: FailureContext | None
) -> Finding:
    case, room = leak.case, _room_bytes(leak.case, failure)
    rates = zip(rate, ("a step", "a second"), strict=True)
    speed = ", or ".join(f"{format_bytes(round(r))} {unit}" for r, unit in rates if r)
    # A series begins once the stack's first few blocks have been made.
    firsts = (growth.epochs[0] for growth in leak.growths)
    start = sum(first.low_bytes for first in firsts if first.low_bytes > leak.top_bytes / 8)
    ending = ", and was held until the work was over" * leak.growths[0].was_freed
    outlook = "The pool then ran out of memory." if failure else _outlook(rate, filling, room)
    has_line = as_site(leak.label) or leak.label != NO_SITE.label

    def until_full(own: float, whole: float) -> int | None:
        return round(room / whole) if own and room is not None else None

    layers = _layers_of(leak, failure)
    finding = case.finding(
        "leak",
        leak.label,
        leak.top_bytes,
        f"Memory{' allocated' * bool(leak.place)}{leak.place} keeps growing"
        f"{f', by {speed}' if speed else f', to {format_bytes(leak.top_bytes)}'} ({case.place}).",
        f"It went from {format_bytes(start)} to {format_bytes(leak.top_bytes)}{ending}. "
        f"{outlook}".rstrip(),
        f"These lines grow together: {listed(leak.sites, 5)}." if leak.sites[1:] else None,
        f"By layer: {listed((as_layer(name), n) for name, n in layers)}." if layers else None,
        leak.evidence if has_line else "No line is known for it.",
        kept := leak.kept_by,
        f"Fix: {leak.fix()}." + _HOW_TO_LOOK * (not kept and not case.reading.remarks.ends_at_exit),
        bytes_per_step=round(rate.per_step) or None,
        bytes_per_second=round(rate.per_second) or None,
        steps_until_full=until_full(rate.per_step, filling.per_step),
        seconds_until_full=until_full(rate.per_second, filling.per_second),
    )
    return dataclasses.replace(finding, layer=layers[0][0] if layers else None)


def _layers_of(leak: GrowthCause, failure: FailureContext | None) -> list[tuple[str, int]]:
    """A group that has only one of its layers in the leak is named by that one."""
    case, stacks = leak.case, leak.stacks
    survey = failure.survey if failure and failure.survey else case.evidence.now
    rows = [row for row in survey.labelled if row.stack in stacks]
    if leak.growths[0].was_freed:
        known = (g for g in leak.growths if g.stack in case.evidence.layers)
        labels = ((g, label_of(case.evidence.layers[g.stack], Role.OTHER)) for g in known)
        rows = [LabelledHolding(g.stack, label, 0, g.top_bytes, 0) for g, label in labels]
    groups = [node for node in case.by_layer(rows) if node.bytes > leak.top_bytes / 20]
    named = [(n, min(n.repeats) if len(n.repeats) == 1 else n.name) for n in groups]
    return [(name or node.name, node.bytes) for node, name in named]


def _outlook(rate: Rate, filling: Rate, room: int | None) -> str:
    """All of a pool's leaks fill it together."""
    if rate.per_step and room is not None and room < filling.per_step:
        return "There is no room for another step."
    nbytes = 2**30 if room is None else room
    left = [counted(round(nbytes / filling.per_step), "step")] if rate.per_step else []
    left += [_rough_time(nbytes / filling.per_second)] if rate.per_second else []
    lasts = "each GiB of room lasts" if room is None else "the pool is full in"
    return f"At that rate {lasts} about {', or '.join(left)}." if left else ""


def _rough_time(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return format_duration(round(seconds * 1e9)) if seconds < 10 else f"{seconds:.0f} s"
