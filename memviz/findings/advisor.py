"""Decides on one allocator setting for each pool, for the summary and the what-if alike.

Most summaries need no replay, so `whatif` is not loaded until a finding asks for one.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from memviz.analysis.case import Case
from memviz.capture.locks import NO_FORK
from memviz.capture.own_arrays import own_arrays
from memviz.ledger.playback import Playback

if TYPE_CHECKING:
    from memviz.findings.remedies import Goal, Remedy
    from memviz.whatif.models import Model
    from memviz.whatif.shape import RestOfStep, Variety
    from memviz.whatif.workload import PoolWorkload

STEPS_TO_SPEND = 2_000_000
"""For each finding. The first option is replayed however long the run."""


class Fix(NamedTuple):
    text: str
    saving_bytes: int | None = None
    """As a replay predicts it."""


def usual_setting(case: Case) -> str | None:
    """The one for fragmentation, if the pool has one and does not use it yet."""
    if not case.is_pytorch or case.pytorch_settings.expandable_segments or case.is_on_windows:
        return None
    return "start with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


class Advisor:
    """A process has one setting for all of a library's devices. So once one has been advised for
    a pool's name, no other is, and none is for a pool that was simply full."""

    def __init__(self, freeze: Callable[[], Playback]) -> None:
        self._freeze = functools.cache(freeze)
        self._workloads: dict[str, list[PoolWorkload]] = {}
        self.advised: dict[str, Remedy | None] = {}
        self.needs: dict[int, int] = {}
        """For each pool that failed through fragmentation, what the job is expected to request."""

    def workloads(self, name: str) -> list["PoolWorkload"]:
        """One for each device that has requests to replay."""
        if name not in self._workloads:
            with NO_FORK:  # the dashboard's thread comes here
                import memviz.findings.remedies
                import memviz.whatif.changes  # noqa: F401
                from memviz.whatif.workload import workloads_of

            self._workloads[name] = workloads_of(self._freeze(), name)
        return self._workloads[name]

    def _workload(self, case: Case) -> "PoolWorkload | None":
        workloads = self.workloads(case.pool.name)
        return next(
            (workload for workload in workloads if workload.pool.number == case.pool.number), None
        )

    def need(self, case: Case) -> "RestOfStep | None":
        return workload.need if (workload := self._workload(case)) else None

    def peak_of_the_passes(self, case: Case) -> int | None:
        """The most that was requested in a forward or backward pass, less the optimiser's state."""
        if (workload := self._workload(case)) is None:
            return None
        with own_arrays():
            with NO_FORK:
                from memviz.whatif.blocks import Blocks

            return Blocks.of(workload).peak_of_the_passes()

    def varying_sizes(self, case: Case) -> list["Variety"]:
        return workload.varying_sizes if (workload := self._workload(case)) else []

    def rule_out_settings(self, case: Case) -> None:
        self.advised[case.pool.name] = None

    def fix_failure(self, case: Case, needed_bytes: int, by_hand: str | None) -> Fix:
        def find(workload: "PoolWorkload") -> "Remedy | None":
            from memviz.findings.remedies import past_the_failure

            options = self._options(workload, with_direct=True)
            return past_the_failure(workload, options, workload.room, needed_bytes)

        self.needs[case.pool.number] = needed_bytes
        fix = self._fix(case, find, by_hand, usual_setting(case))
        self.advised.setdefault(case.pool.name, None)
        return fix

    def fix(
        self, case: Case, goal: "Goal", by_hand: str | None, untested: str | None = None
    ) -> Fix:
        """With no replay to go by, it advises the `untested` setting."""

        def find(workload: "PoolWorkload") -> "Remedy | None":
            from memviz.findings.choice import choose
            from memviz.findings.remedies import GOALS

            options, workloads = self._options(workload), self.workloads(case.pool.name)
            best = choose([(each, each.room) for each in workloads], options)
            return GOALS[goal](workload, [best.model] if best else options)

        return self._fix(case, find, by_hand, untested)

    def _options(self, workload: "PoolWorkload", *, with_direct: bool = False) -> list["Model"]:
        if advised := self.advised.get(workload.pool.name):
            return [advised.model]
        options = [m for m in workload.options if m != workload.recorded.model]
        options = [m for m in options if with_direct or m.family != "direct"]
        return options[: max(STEPS_TO_SPEND // workload.length, 1)]

    def _fix(
        self,
        case: Case,
        find: Callable[["PoolWorkload"], "Remedy | None"],
        by_hand: str | None,
        untested: str | None,
    ) -> Fix:
        name, otherwise = case.pool.name, by_hand or "hold less at once, as with a smaller batch"
        if name in self.advised and self.advised[name] is None:
            return Fix(otherwise)
        workload = self._workload(case)
        if workload is not None and not workload.can_change:
            return Fix(otherwise)
        if any(each.is_far_off for each in self.workloads(name)):
            return Fix(f"{otherwise}. The replay of this run is too far off to try a setting")
        remedy = find(workload) if workload else None
        if workload is None or (remedy is None and not _shows_the_trouble(workload)):
            if untested is None or name in self.advised:
                return Fix(otherwise)
            return Fix(
                f"{untested}{f', or {by_hand}' if by_hand else ''}. No replay has tried that"
            )
        part = " of the part that is kept" * workload.requests.is_partial
        if remedy is None:
            if len(workload.options) - 1 > STEPS_TO_SPEND // workload.length:
                return Fix(
                    f"{otherwise}. The likeliest setting did not help in a replay{part}, but a "
                    "what-if tries more"
                )
            return Fix(f"{otherwise}. No allocator setting helped in a replay{part}")
        from memviz.whatif.changes import change_to

        self.advised.setdefault(name, remedy)
        action = change_to(remedy.model, workload, workload.room).in_brief
        text = f"{action}. A replay{part} predicts that {remedy.effect}"
        return Fix(f"{text}. Or {by_hand}" if by_hand else text, remedy.saving_bytes)


def _shows_the_trouble(workload: "PoolWorkload") -> bool:
    """Whether the part of the run that is kept would have led to most of its peak by itself."""
    if not workload.requests.is_partial or workload.needed_bytes is not None:
        return True
    model, peak = workload.recorded.model, workload.pool.counters.peak_reserved_bytes
    return (
        model is not None
        and workload.outcome(model, workload.room, cold=True).peak_bytes > peak / 2
    )
