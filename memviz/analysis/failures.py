"""Which of a pool's failed requests ended the work, and which the program recovered from."""

from memviz.analysis.case import Case
from memviz.model.evidence import FailureContext

# A program has recovered once it makes this many allocations, or steps, after a failure.
ALLOCATIONS_TO_RECOVER, STEPS_TO_RECOVER = 20, 3
ALLOCATIONS_TO_FORGET = 100


def recovered_failures(case: Case) -> list[FailureContext]:
    return [
        context
        for context in _contexts(case)
        if _was_recovered(case, context) and not context.is_earlier
    ]


def fatal_failure(case: Case) -> FailureContext | None:
    """The last failure that the program did not recover from."""
    return next((s for s in reversed(_contexts(case)) if not _was_recovered(case, s)), None)


def _contexts(case: Case) -> tuple[FailureContext, ...]:
    return case.evidence.contexts or _context_from_counters(case)


def _context_from_counters(case: Case) -> tuple[FailureContext, ...]:
    """For a recording that has no contexts."""
    c = case.pool.counters
    raw = {name: getattr(c, f"failure_{name}") for name in ("stack", "is_rounded")}
    for name in ("requested", "device_free", "in_use", "reserved"):
        raw[f"{name}_bytes"] = getattr(c, f"failure_{name}_bytes")
    raw |= {"time_ns": c.failure_ns, "repeats": c.failures, "allocations": c.allocations}
    raw |= {"peak_reserved_bytes": c.peak_reserved_bytes, "limit_bytes": c.limit_bytes}
    raw |= {"unattributed_reserved_bytes": 0, "survey": None}
    return (FailureContext.from_ledger(raw),) if c.failure_ns and c.failures else ()


def _was_recovered(case: Case, context: FailureContext) -> bool:
    """True if the failing line later got a smaller block, or the program went on for a while."""
    later, label = case.pool.counters.allocations - context.allocations, case.label(context.stack)
    if context.is_earlier:
        return later >= ALLOCATIONS_TO_FORGET
    if context.was_uncaught:
        return False
    steps = sum(mark.time_ns > context.time_ns for mark in case.reading.marks)
    if later >= ALLOCATIONS_TO_RECOVER or min(later, steps) >= STEPS_TO_RECOVER:
        return True
    later_bytes = case.allocated_bytes - context.allocated_bytes
    return later_bytes >= (context.requested_bytes or 0) / 64 and any(
        activity.last_count > context.allocations and case.label(stack) == label
        for stack, activity in case.evidence.activity.items()
    )
