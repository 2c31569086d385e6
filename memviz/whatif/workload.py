"""One pool on one device, made ready for replays."""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import TypeVar

from memviz.analysis.case import Case
from memviz.analysis.failures import fatal_failure
from memviz.ledger.playback import Playback
from memviz.model.cached import cached_property
from memviz.model.readings import Part, PoolReading, Reading
from memviz.model.units import Scale
from memviz.whatif._native import Steps
from memviz.whatif.devices import LedgerDevice, QuietDevice
from memviz.whatif.models import Model
from memviz.whatif.options import options_for
from memviz.whatif.recorded import recorded_as
from memviz.whatif.replay import Replay, ReplayOutcome
from memviz.whatif.requests import requests_of
from memviz.whatif.room import PoolCapacity, Pressure
from memviz.whatif.shape import RestOfStep, Variety, need_after, varying_sizes

D = TypeVar("D", bound=QuietDevice)

MOST_ERROR = 0.1
PARTS: tuple[Part, ...] = ("stacks", "buckets", "evidence")


class PoolWorkload:
    """`reading` is the playback's, with `PARTS` for this pool."""

    def __init__(self, playback: Playback, reading: Reading, pool: PoolReading) -> None:
        assert pool.evidence is not None
        self.playback, self.pool = playback, pool
        self.case = Case(pool, pool.evidence, reading, functools.cache(playback.names.stack))
        self.requests = requests_of(playback, pool)
        self.recorded = recorded_as(playback, pool, self.requests)
        context, steps = fatal_failure(self.case), self.requests.steps
        fatal = steps.mark_fatal(context.time_ns) if context else None
        self.floor_bytes, self.least_bytes = self.requests.peaks()
        self.scale = Scale.of(self.floor_bytes)
        pressure = Pressure(self.requests, pool, self.recorded.model, fatal is not None)
        pressure.leave_flushes_to_the_pools(steps)
        self.room, self.failures = pressure.room(self.case.gpu), len(pressure.failures)
        needs = (pressure.needed_bytes(miss) for miss in pressure.failures if miss.last == fatal)
        self.needed_bytes = next(needs, None)
        """The capacity that would have met the request which ended the work."""
        self._fatal = fatal
        self._outcomes: dict[tuple[Model, int | None, bool, bool], ReplayOutcome] = {}

    def with_steps(self, steps: Steps) -> "PoolWorkload":
        """The same pool and start, with other requests. Its check is still the recorded run's."""
        other = copy.copy(self)
        other.check, other._outcomes = self.check, {}
        other.requests = dataclasses.replace(self.requests, steps=steps)
        other.floor_bytes, other.least_bytes = other.requests.peaks()
        other.needed_bytes = other._fatal = None
        return other

    @property
    def length(self) -> int:
        """What a replay costs, in steps."""
        return len(self.requests.steps) + 10 * len(self.requests.blocks) + 500

    @property
    def can_change(self) -> bool:
        """RMM's and Numba's own pools, and the driver's, have settings that no replay models."""
        recorded = self.recorded
        return self.pool.traits.can_be_replaced or recorded.model is not None or recorded.is_own

    @cached_property
    def options(self) -> list[Model]:
        return options_for(self.case, self.floor_bytes)

    @cached_property
    def need(self) -> RestOfStep | None:
        """What the step needed beyond its fatal request. None if the history does not show it."""
        return None if self._fatal is None else need_after(self.requests.steps, self._fatal)

    @cached_property
    def varying_sizes(self) -> list[Variety]:
        return varying_sizes(self.requests.steps)

    @cached_property
    def check(self) -> ReplayOutcome | None:
        """A replay of the recorded allocator, with the capacity that it had."""
        return self.outcome(self.recorded.model, self.room) if self.recorded.model else None

    @property
    def error_bytes(self) -> int | None:
        truth = self.requests.peak_reserved_bytes
        if "peak_reserved_bytes" in self.pool.estimates:
            return None
        return None if self.check is None or truth is None else self.check.peak_bytes - truth

    @property
    def is_far_off(self) -> bool:
        """Whether the run's own settings replay so badly that no replay can back any advice."""
        peak, slack = self.requests.peak_reserved_bytes or 0, self.pool.traits.slack_bytes
        return abs(self.error_bytes or 0) > max(MOST_ERROR * peak, slack)

    def is_warm(self, model: Model) -> bool:
        """Whether it starts with the recorded segments, which only the recorded allocator does."""
        return model == self.recorded.model and self.requests.knows_segments

    def outcome(self, model: Model, room: PoolCapacity, *, cold: bool = False) -> ReplayOutcome:
        warm = self.is_warm(model) and not (cold and self.requests.is_partial)
        key = (model, room.capacity_bytes, room.is_a_cap, warm)
        if key not in self._outcomes:
            replay = self._replay(model, room, warm)
            self._outcomes[key] = replay.finish(replay.start())
        return self._outcomes[key]

    def in_either_order(self, room: PoolCapacity) -> Iterator[ReplayOutcome]:
        """Replays the recorded allocator with falling addresses, and then with rising ones. The
        driver may give either, and a pool picks between equal blocks by address."""
        model = self.recorded.model
        assert model is not None
        yield self.outcome(model, room)
        if not self.recorded.prefers_older:
            replay = self._replay(model, room, self.is_warm(model), goes_up=True)
            yield replay.finish(replay.start())

    def pinned_bytes(self, model: Model) -> int | None:
        """What it can't release at the end, if it gets there from an empty cache."""
        replay = self._replay(model, self.room, warm=False)
        return replay.pinned_bytes() if replay.finish(replay.start()).got_to_the_end else None

    def _replay(
        self, model: Model, room: PoolCapacity, warm: bool, goes_up: bool = False
    ) -> Replay:
        # Only a ledger that follows the blocks can catch a user's policy handing one out twice.
        is_users = model.family is None
        device = self.device(LedgerDevice if is_users else QuietDevice, model, room)
        device._goes_up |= goes_up
        return Replay(self.requests, self.recorded, model, device, warm=warm, blocks=is_users)

    def device(self, kind: type[D], model: Model, room: PoolCapacity) -> D:
        device = kind(room.capacity_bytes)
        device._is_a_cap = room.is_a_cap
        device._goes_up = self.recorded.prefers_older and model.family == "pytorch"
        return device


def has_requests(pool: PoolReading) -> bool:
    is_whole = pool.detail != "counters" and pool.traits.has_every_request
    return is_whole and bool(pool.counters.allocations or pool.counters.failures)


def workloads_of(playback: Playback, name: str) -> list[PoolWorkload]:
    """One for each device on which the pool of this name has requests to replay."""
    named = [place for place in playback.places if place.facts.name == name]
    whole = {pool.number: pool for pool in playback.read_places(named, PARTS).pools}
    reading = playback.read()
    reading = dataclasses.replace(
        reading, pools=tuple(whole.get(pool.number, pool) for pool in reading.pools)
    )
    pools = list(filter(has_requests, whole.values()))
    pools.sort(key=lambda pool: (len(pool.device), pool.device))
    workloads = (PoolWorkload(playback, reading, pool) for pool in pools)
    return [workload for workload in workloads if workload.requests.count]
