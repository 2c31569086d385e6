"""The capacities that a candidate fits in.

Fitting is not monotonic: with more room a pool flushes later, and may strand other blocks. But a
replay tells all the capacities under which it would do just the same, so each need not be tried.
"""

from contextlib import suppress
from typing import NamedTuple

from memviz.whatif.models import Model
from memviz.whatif.replay import ReplayOutcome
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload


class Capacities(NamedTuple):
    smallest_bytes: int | None = None
    """The least that was found to fit."""
    is_smallest: bool = False
    """Every smaller capacity was ruled out."""
    safe_bytes: int | None = None
    """It fits in this and in every larger one. None if that was not settled."""


class _OutOfReplays(Exception):
    pass


class _Search:
    def __init__(self, workload: PoolWorkload, model: Model, is_a_cap: bool, replays: int) -> None:
        self.workload, self._model = workload, model
        self._is_a_cap, self._replays = is_a_cap, replays
        self._known: list[ReplayOutcome] = []
        self.found = Capacities()

    def _at(self, capacity: int | None) -> ReplayOutcome:
        for outcome in self._known:
            if capacity is not None and capacity in outcome.capacities:
                return outcome
        if self._replays <= 0:
            raise _OutOfReplays
        self._replays -= 1
        outcome = self.workload.outcome(self._model, PoolCapacity(capacity, self._is_a_cap))
        if outcome.asked_for_room and not self._model.is_monotonic and capacity is not None:
            # Its policy may have gone by the capacity itself, so this says nothing of any other.
            outcome = outcome._replace(capacities=range(capacity, capacity + 1))
        if capacity is not None or not outcome.asked_for_room:
            self._known.append(outcome)
        return outcome

    def run(self) -> None:
        if not (roomy := self._at(None)).fits:
            return
        top, least = roomy.capacities.start, self.workload.least_bytes
        if (settings := self._model.pytorch) and settings.expandable_segments:
            least -= settings.page_bytes(least)  # its last page may go past a cap
        least = min(max(least, 0), top)
        if roomy.asked_for_room and not self._model.is_monotonic:
            top = next((c for c in (top, 2 * top, 16 * top) if self._at(c).fits), -1)
            if top < 0:
                return
        smallest = self._bisect(least, top)
        if self._model.is_monotonic:
            self.found = Capacities(smallest, True, smallest)
        elif not roomy.asked_for_room:
            self._scan_up(least, smallest)
            self._scan_down(top)

    def _bisect(self, low: int, high: int) -> int:
        while True:
            self.found = Capacities(high)
            if low >= high:
                return high
            outcome = self._at(middle := (low + high) // 2)
            if outcome.fits:
                high = min(outcome.capacities.start, middle)
            else:
                low = max(outcome.capacities.stop, middle + 1)

    def _scan_up(self, capacity: int, known: int) -> None:
        while capacity < known and not (outcome := self._at(capacity)).fits:
            capacity = outcome.capacities.stop
        self.found = Capacities(min(capacity, known), True)

    def _scan_down(self, safe: int) -> None:
        assert self.found.smallest_bytes is not None
        while safe > self.found.smallest_bytes and (outcome := self._at(safe - 1)).fits:
            safe = outcome.capacities.start
        self.found = self.found._replace(safe_bytes=max(safe, self.found.smallest_bytes))


def capacities_of(workload: PoolWorkload, model: Model, is_a_cap: bool, replays: int) -> Capacities:
    """Searches with at most this many replays, and gives what it has found by then."""
    search = _Search(workload, model, is_a_cap, replays)
    with suppress(_OutOfReplays):
        search.run()
    return search.found
