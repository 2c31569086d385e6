"""Which growth is a leak. Much that is healthy grows for a while: loading, one pass through a
model, a cache that fills, and results that are collected and then used."""

import re

from memviz.analysis.case import Case
from memviz.analysis.phases import BACKWARD, LOAD
from memviz.findings.growth import (
    GENERATION,
    Growth,
    StepTimes,
    is_in_model,
)
from memviz.model.evidence import Activity, FailureContext
from memviz.model.readings import StackRow

LEAST_STEPS = 6
LEAST_BLOCKS_WITHOUT_STEPS = 10
# A graph keeps at least this share of what a model allocates, and its outputs alone are far less.
GRAPHS_SHARE = 0.25

_COMPREHENSION = re.compile(r"[\[({].*\bfor\b.+\bin\b")


def is_leak(growth: Growth, steps: StepTimes, failure: FailureContext | None) -> bool:
    if not growth.is_clear or growth.is_of_fft_plans:
        return False
    if growth.was_freed and not _went_with_the_program(growth):
        return False
    if _spans_steps(growth, steps):
        return not (_has_stopped(growth, steps, failure) or _is_generation(growth, steps))
    if not growth.stacks:
        return _steps_since(growth, steps, failure) <= 2
    return not (
        growth.is_kv_cache
        or growth.is_collected_on_purpose
        or max(_allocations(growth), len(growth.epochs)) < LEAST_BLOCKS_WITHOUT_STEPS
        or (_steps_since(growth, steps, failure) > 2 and not steps.lacks_the_first)
        or growth.is_of_workspaces
        or has_moved_on(growth, failure)
        or _is_loading(growth)
        or is_one_pass(growth, failure)
    )


def _spans_steps(growth: Growth, steps: StepTimes) -> bool:
    if _began_before_the_steps_kept(growth, steps):
        return steps.by(growth.last.last_ns) >= LEAST_STEPS
    return len({steps.by(epoch.time_ns) for epoch in growth.epochs}) >= LEAST_STEPS - 1


def _began_before_the_steps_kept(growth: Growth, steps: StepTimes) -> bool:
    return steps.lacks_the_first and not steps.by(growth.epochs[0].time_ns)


def _is_generation(growth: Growth, steps: StepTimes) -> bool:
    return growth.is_kv_cache and not steps.are_optimisers


def _allocations(growth: Growth) -> int:
    return sum(growth.case.rows[stack].allocations for stack in growth.stacks)


def _steps_since(growth: Growth, steps: StepTimes, failure: FailureContext | None) -> int:
    end = steps.by(failure.time_ns) if failure else len(steps.times_ns)
    return end - steps.by(growth.last.last_ns)


def _has_stopped(growth: Growth, steps: StepTimes, failure: FailureContext | None) -> bool:
    """As a cache that is full, and whose hits allocate nothing."""
    if _began_before_the_steps_kept(growth, steps):
        return has_moved_on(growth, failure)
    within = steps.by(growth.last.last_ns) - steps.by(growth.epochs[0].time_ns)
    return _steps_since(growth, steps, failure) > max(within / 4, 2)


def _churn_bytes(growth: Growth) -> int:
    """What else was allocated while it grew."""
    allocated = growth.last.last_allocated_bytes - growth.epochs[0].allocated_bytes
    return max(allocated - growth.grown_bytes, 0)


def has_moved_on(growth: Growth, failure: FailureContext | None) -> bool:
    """Whether much was done after its last allocation. That is measured in bytes, so that a plot's
    thousands of tiny arrays do not count."""
    case, last = growth.case, growth.last
    if not growth.stacks:
        return False
    later = (
        failure.allocated_bytes if failure else case.allocated_bytes
    ) - last.last_allocated_bytes
    if failure is not None and not _was_active(case.evidence.activity.get(failure.stack), growth):
        request, free = failure.requested_bytes or 0, failure.device_free_bytes
        if free is None or request <= failure.reserved_bytes + free:  # not a wrong shape
            later += request
    churn = _churn_bytes(growth)
    if failure is None and (odd := _one_off_bytes(growth)) < growth.top_bytes / 2:
        later -= odd  # a report or an assertion, and too small to be its blocks joined
    # The rest of its last round does not count, and a growing block's next copy is of that round.
    one_round = (churn + growth.grown_bytes) / max(len(growth.epochs) - 1, 1)
    return later >= max(growth.grown_bytes / 16, churn / 4, 1.5 * one_round)


def _one_off_bytes(growth: Growth) -> int:
    """What was allocated after it, by stacks that are in no loop."""
    rows = growth.case.rows
    return sum(
        rows[stack].allocated_bytes
        for stack, activity in growth.case.evidence.activity.items()
        if activity.first_ns > growth.last.last_ns
        and stack in rows
        and rows[stack].allocations < LEAST_STEPS
    )


def _was_active(activity: Activity | None, growth: Growth) -> bool:
    """Whether a stack was at work midway through the growth."""
    return activity is not None and activity.first_ns <= growth.midway.time_ns <= activity.last_ns


def _active_rows(growth: Growth) -> list[StackRow]:
    activity = growth.case.evidence.activity
    return [row for row in growth.case.pool.stacks if _was_active(activity.get(row.stack), growth)]


def _went_with_the_program(growth: Growth) -> bool:
    """A leak in `main()` or in a test goes when that returns. But so does what a function grows for
    its own use, such as a KV cache, or collects and then joins."""
    case = growth.case
    if not case.reading.remarks.ends_at_exit or growth.is_kv_cache:
        return False
    if growth.passes_through(GENERATION) or growth.is_collected_on_purpose:
        return False
    functions = _enclosing_functions(growth)
    if not functions:
        return False  # the script's own variables outlive the watch, so it freed them itself
    is_the_program = functions[-1] == "main" or not _script_holds_blocks(case)
    if growth.is_by_replacement and (growth.model_frames or not is_the_program):
        return False
    return not any(
        activity.first_ns > growth.last.last_ns
        and stack in case.rows
        and case.rows[stack].allocated_bytes >= growth.top_bytes / 2
        for stack, activity in case.evidence.activity.items()
    )


def _enclosing_functions(growth: Growth) -> list[str]:
    """Those between its site or its model and the script's top level, innermost first."""
    site, frames = growth.case.stack_of(growth.stack)
    names = [frame[2] for frame in frames[len(growth.model_frames) :]]
    if not growth.model_frames and site.function in names:
        names = names[names.index(site.function) :]
    names = names[: names.index("<module>")] if "<module>" in names else names or ["?"]
    return [name for name in names if not name.endswith(("comp>", "<genexpr>", "_call_impl"))]


def _script_holds_blocks(case: Case) -> bool:
    """Then no one function is the whole program."""
    live = (row.stack for row in case.pool.stacks if row.blocks and row.allocations)
    return any(case.stack_of(stack).site.function == "<module>" for stack in live)


def _is_loading(growth: Growth) -> bool:
    """Little else comes and goes, and it is a comprehension or has been marked as done."""
    case = growth.case
    if _COMPREHENSION.search(case.stack_of(growth.stack).site.code or ""):
        others = (
            row for row in _active_rows(growth) if not _is_under(case, row.stack, growth.label)
        )
        later = case.pool.counters.allocations - growth.last.last_count
        if later >= LEAST_STEPS or all(row.allocations < LEAST_STEPS for row in others):
            return True
    is_marked_done = any(mark.time_ns > growth.last.last_ns for mark in case.reading.marks[-1:])
    return is_marked_done and _churn_bytes(growth) < growth.grown_bytes / 2


def _is_under(case: Case, stack: int, label: str) -> bool:
    frames = case.stack_of(stack).frames
    return case.label(stack) == label or any(f"{file}:{line}" == label for file, line, _ in frames)


def _could_be_gradients(growth: Growth) -> bool:
    """Those are no larger than the parameters, which were there before them."""
    case, start_ns = growth.case, growth.epochs[0].time_ns
    times = ((row, case.evidence.activity.get(row.stack)) for row in case.pool.stacks)
    earlier = sum(row.in_use_bytes for row, when in times if not when or when.last_ns < start_ns)
    grown = growth.epochs[-1].low_bytes - growth.epochs[0].low_bytes
    return case.phase(growth.stack) == BACKWARD and grown <= 1.5 * earlier


def is_one_pass(growth: Growth, failure: FailureContext | None) -> bool:
    """A loop also allocates outside the model, or runs all its layers again and again."""
    case = growth.case
    if not (growth.stacks and is_in_model(case, growth.stack)):
        return False
    if _could_be_gradients(growth):
        return True
    for row in _active_rows(growth):
        if row.allocations >= LEAST_STEPS and not is_in_model(case, row.stack):
            return False
    if case.phase(growth.stack) == LOAD or not growth.model_frames:
        return True
    if growth.epochs[0].time_ns > growth.last.first_ns and case.reading.marks:
        return True  # a larger step than those before it
    inside = rows_in_model(growth)
    if (fewest := min((row.allocations for row in inside), default=0)) < LEAST_STEPS:
        return True
    if 0 < 4 * sum(loaded_blocks(case)) < fewest:
        return False  # far more calls than the model has layers
    kept = sum(case.evidence.activity[row.stack].last_in_use_bytes for row in inside)
    return failure is not None and kept >= GRAPHS_SHARE * sum(r.allocated_bytes for r in inside)


def loaded_blocks(case: Case) -> list[int]:
    """How many weights and biases each stack that loaded some still holds."""
    return [r.blocks for r in case.pool.stacks if r.blocks and case.phase(r.stack) == LOAD]


def rows_in_model(growth: Growth) -> list[StackRow]:
    """The stacks under the same call of the same model."""
    case = growth.case
    callers = case.stack_of(growth.stack).frames[len(growth.model_frames) :]
    return [
        row
        for row in case.pool.stacks
        if row.stack in case.evidence.activity
        and is_in_model(case, row.stack)
        and case.stack_of(row.stack).frames[-len(callers) :] == callers
    ]
