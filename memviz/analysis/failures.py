"""Which of a pool's failed requests ended the work, and which the program got over."""

from memviz.analysis.case import Case
from memviz.model.evidence import Scene

# A program that gets so far after a failure has got over it.
ALLOCATIONS_TO_RECOVER, STEPS_TO_RECOVER = 20, 3
ALLOCATIONS_TO_FORGET = 100


def recovered_failures(case: Case) -> list[Scene]:
    return [
        scene for scene in _scenes(case) if _was_recovered(case, scene) and not scene.is_earlier
    ]


def fatal_failure(case: Case) -> Scene | None:
    """Of failures in a row that nothing came of, the last is the one that ended the work."""
    return next((s for s in reversed(_scenes(case)) if not _was_recovered(case, s)), None)


def _scenes(case: Case) -> tuple[Scene, ...]:
    return case.evidence.scenes or _scene_from_counters(case)


def _scene_from_counters(case: Case) -> tuple[Scene, ...]:
    """For a recording that has no scenes."""
    c = case.pool.counters
    raw = {name: getattr(c, f"failure_{name}") for name in ("stack", "is_rounded")}
    for name in ("requested", "device_free", "in_use", "reserved"):
        raw[f"{name}_bytes"] = getattr(c, f"failure_{name}_bytes")
    raw |= {"time_ns": c.failure_ns, "repeats": c.failures, "allocations": c.allocations}
    raw |= {"peak_reserved_bytes": c.peak_reserved_bytes, "limit_bytes": c.limit_bytes}
    raw |= {"unattributed_reserved_bytes": 0, "survey": None}
    return (Scene.from_ledger(raw),) if c.failure_ns and c.failures else ()


def _was_recovered(case: Case, scene: Scene) -> bool:
    """It was if its own line went on to get a smaller block, or the program went on for a while."""
    later, label = case.pool.counters.allocations - scene.allocations, case.label(scene.stack)
    if scene.is_earlier:
        return later >= ALLOCATIONS_TO_FORGET
    if scene.was_uncaught:
        return False
    steps = sum(mark.time_ns > scene.time_ns for mark in case.reading.marks)
    if later >= ALLOCATIONS_TO_RECOVER or min(later, steps) >= STEPS_TO_RECOVER:
        return True
    later_bytes = case.allocated_bytes - scene.allocated_bytes
    return later_bytes >= (scene.requested_bytes or 0) / 64 and any(
        activity.last_count > scene.allocations and case.label(stack) == label
        for stack, activity in case.evidence.activity.items()
    )
