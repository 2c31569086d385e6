"""A pool that holds far more than its blocks need, since its cache is in the wrong pieces."""

from collections import Counter
from collections.abc import Iterator, Sequence

from memviz.analysis.case import Case
from memviz.analysis.finding import Finding, as_site, at, listed
from memviz.analysis.phases import OTHER
from memviz.findings.advisor import Advisor, usual_setting
from memviz.findings.growth import GENERATION, JOINING, mentions
from memviz.model.evidence import Holding
from memviz.model.units import counted, format_bytes


def find(case: Case, advisor: Advisor) -> Iterator[Finding]:
    if case.pool.keyed_buckets is None:
        found = (
            _private_pools(case, advisor) or _stranded(case, advisor) or _outgrown(case, advisor)
        )
        yield from filter(None, [found])


def by_hand(case: Case, holdings: Sequence[Holding], advisor: Advisor) -> str | None:
    """The change to the program that the recording gives a reason for, if any."""
    pinned: Counter[int] = Counter()
    held: Counter[int] = Counter()
    for row in holdings:
        pinned[row.stack] += row.pinned_bytes
        held[row.stack] += row.in_use_bytes
    for stack, nbytes in pinned.most_common(1):
        label = case.label(stack)
        if nbytes > 4 * held[stack] and case.phase(stack) == OTHER and as_site(label):
            return (
                f"make the long-lived blocks{at(label)} before the large ones, or free them sooner"
            )
    return for_varying_sizes(case, advisor)


def for_varying_sizes(case: Case, advisor: Advisor) -> str | None:
    varying = advisor.varying_sizes(case)
    # The sizes of generation and of concatenation grow whatever the inputs are.
    if not varying or mentions(case, varying[0].stack, JOINING):
        return None
    if any(case.passes_through(each.stack, GENERATION) for each in varying):
        return None
    stack, sizes, _, _ = varying[0]
    return (
        f"pad inputs to a few sizes, or run the largest first: requests{at(case.label(stack))} "
        f"came in {sizes:,} sizes"
    )


def private_pools_advice(case: Case) -> tuple[str, str]:
    """Whose they are, and the fix."""
    if (culprit := case.culprit("private_pools")) is None:
        return "private pools", "release those that you no longer use"
    return culprit.name, case.fix_among(culprit.fixes)


def _private_pools(case: Case, advisor: Advisor) -> Finding | None:
    """One graph's pool is idle between its replays, and that is no waste."""
    counters, private = case.pool.counters, case.evidence.now.private_bytes
    spare = min(private, counters.reserved_bytes - counters.peak_in_use_bytes)
    if spare < max(4 * case.slack_bytes, 0.4 * counters.reserved_bytes) or case.pool.lower_bounds:
        return None
    advisor.rule_out_settings(case)
    owner, fix = private_pools_advice(case)
    return case.finding(
        "private_pools",
        None,
        private,
        f"{owner[0].upper()}{owner[1:]} cache {format_bytes(private)} that nothing else can use "
        f"({case.place}).",
        f"The pool reserves {format_bytes(counters.reserved_bytes)}, for at most "
        f"{format_bytes(counters.peak_in_use_bytes)} in use.",
        f"Fix: {fix}.",
        private_bytes=private,
    )


def _stranded(case: Case, advisor: Advisor) -> Finding | None:
    """The cache that no release would give back. Memory never used yet is not that."""
    counters, now = case.pool.counters, case.evidence.now
    once_used = counters.peak_in_use_bytes - counters.in_use_bytes
    has_history = "allocations" not in case.pool.unknown and not case.pool.lower_bounds
    stranded = min(now.stranded_bytes, once_used) if has_history else now.stranded_bytes
    if stranded < max(4 * case.slack_bytes, counters.reserved_bytes / 2, 4 * counters.in_use_bytes):
        return None
    # An arena's own first segment is there to stay, and does no harm while it is mostly one piece.
    if case.is_arena and now.pinned_segments < 2 and now.largest_free_bytes > stranded / 2:
        return None
    pins = case.by_site((row.stack, row.pinned_bytes) for row in now.holdings)
    fix = advisor.fix(case, "stranded", by_hand(case, now.holdings, advisor), usual_setting(case))
    return case.finding(
        "fragmentation",
        pins[0][0] if pins else None,
        now.stranded_bytes,
        f"The pool can't release {format_bytes(now.stranded_bytes)} of its cache, because live "
        f"blocks{at(pins[0][0]) if pins else ''} share its segments ({case.place}).",
        f"{format_bytes(counters.in_use_bytes)} of blocks lie in "
        f"{counted(now.pinned_segments, 'segment')}. "
        f"The largest free block is {format_bytes(now.largest_free_bytes)}, and "
        f"{format_bytes(now.releasable_bytes)} is releasable.",
        f"Stranded by: {listed(pins)}." if pins else None,
        f"Fix: {fix.text}.",
        stranded_bytes=now.stranded_bytes,
        releasable_bytes=now.releasable_bytes,
        largest_free_bytes=now.largest_free_bytes,
        predicted_saving_bytes=fix.saving_bytes,
    )


def _is_sure_of_its_peak(case: Case) -> bool:
    doubts = (*case.pool.lower_bounds, *case.pool.unknown)
    was_bypassed = case.pool.counters.unseen_bytes and not case.pool.polled
    return not (was_bypassed or any(field.startswith("peak_") for field in doubts))


def _outgrown(case: Case, advisor: Advisor) -> Finding | None:
    """It kept reserving, since its cached blocks were of the wrong sizes."""
    counters = case.pool.counters
    peak, needed = counters.peak_reserved_bytes, counters.peak_in_use_bytes
    at_start = next(iter(case.pool.timeline.low(1)), 0)
    excess = peak - max(needed, at_start)
    if excess < max(4 * case.slack_bytes, 0.4 * peak) or counters.misses < 8 or case.is_arena:
        return None
    if not _is_sure_of_its_peak(case) or case.pool.traits.rounds_to_powers_of_two:
        return None
    sizes = case.by_site((row.stack, row.at_peak_bytes) for row in case.pool.stacks)
    fix = advisor.fix(case, "peak", for_varying_sizes(case, advisor), usual_setting(case))
    return case.finding(
        "fragmentation",
        sizes[0][0] if sizes else None,
        excess,
        f"The pool reserved {format_bytes(peak)} for at most {format_bytes(needed)} in use, "
        f"because its cached blocks often did not fit the next request ({case.place}).",
        f"It got new segments {counters.misses:,} times.",
        f"Held most at the peak by: {listed(sizes)}." if sizes else None,
        f"Fix: {fix.text}.",
        peak_reserved_bytes=peak,
        peak_in_use_bytes=needed,
        predicted_saving_bytes=fix.saving_bytes,
    )
