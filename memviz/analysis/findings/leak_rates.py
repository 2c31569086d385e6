"""A leak's rate, the time until its pool is full, and what to say of it."""

from bisect import bisect_right

from memviz.analysis.devices import ceiling_of
from memviz.analysis.findings.finding import Case, Finding, as_site, at
from memviz.analysis.findings.growth import Point, slope
from memviz.analysis.phases import FORWARD
from memviz.core.accounts import MAX_MARKS
from memviz.core.sites import NO_SITE
from memviz.core.units import counted, format_bytes, format_duration


def held_by(case: Case, stacks: list[int]) -> int:
    """With no stacks, by the whole pool."""
    if not stacks:
        return case.pool.counters.in_use_bytes
    return sum(row.in_use_bytes for row in case.pool.stacks if row.stack in stacks)


def _room(case: Case) -> int | None:
    """How much higher the pool's peak could go."""
    ceiling = ceiling_of(case.pool, case.reading)
    return None if ceiling is None else max(ceiling - case.pool.counters.peak_in_use_bytes, 0)


def _rates(case: Case, rising: list[Point], steps: list[int]) -> tuple[float | None, float | None]:
    """For each step, and each second."""
    times, lows = [point.time_ns for point in rising], [point.low_bytes for point in rising]
    per_second = slope([time_ns / 1e9 for time_ns in times], lows)
    per_step = slope([bisect_right(steps, time_ns) for time_ns in times], lows)
    may_lack_steps = len(steps) > 1 and len(case.reading.marks) >= MAX_MARKS
    if may_lack_steps and times[0] < steps[0] and per_second:
        per_step = per_second * (steps[-1] - steps[0]) / 1e9 / (len(steps) - 1)
    return per_step, per_second if case.reading.remarks.timed else None


def describe_leak(
    case: Case, label: str, stacks: list[int], rising: list[Point], steps: list[int]
) -> Finding:
    per_step, per_second = _rates(case, rising, steps)
    rates = [(per_step, "a step"), (per_second, "a second")]
    rate = ", or ".join(f"{format_bytes(round(r))} {unit}" for r, unit in rates if r)
    held, grown = held_by(case, stacks), rising[-1].low_bytes
    room = _room(case)
    per_room = 2**30 if room is None else room
    left = [counted(round(per_room / per_step), "step")] if per_step else []
    left += [_rough_time(per_room / per_second)] if per_second else []
    outlook = None
    if per_step and room is not None and room < per_step:
        outlook = "There is no room for another step."
    elif left:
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
        if as_site(label) or (stacks and label != NO_SITE.label)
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
    return format_duration(round(seconds * 1e9)) if seconds < 10 else f"{seconds:.0f} s"
