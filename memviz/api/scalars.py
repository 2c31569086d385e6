"""A watch's figures as a flat dict, for an experiment tracker."""

import time
from collections import Counter

from memviz.analysis.devices import ceiling_of
from memviz.api.live_data import LiveData
from memviz.model.labels import Role, role_in
from memviz.model.readings import PoolReading, Reading

PREFIX = "memviz/"


class Scalars:
    """The main pool is the largest at the first reading, and stays so, so that each key keeps its
    meaning. Other pools' keys include their name and device. An unknown figure has no key."""

    def __init__(self, data: LiveData) -> None:
        self._data, self._main = data, -1

    def begin_step(self) -> None:
        for place in self._data.places():
            place.ledger.begin_step(time.monotonic_ns())

    def read(self) -> dict[str, int]:
        self._data.refresh("counters")
        reading = self._data.peek("stacks")
        peaks = {p.ledger.number: p.ledger.step_peak_bytes for p in self._data.places()}
        pools = [p for p in reading.pools if not p.is_idle and "in_use_bytes" not in p.unknown]
        if self._main < 0 and pools:
            largest = max(pools, key=lambda p: (p.device != "host", p.counters.peak_in_use_bytes))
            self._main = largest.number
        found: dict[str, int] = {}
        for pool in pools:
            where = f"{pool.name}/{pool.device.replace(':', '')}/"
            own = "" if pool.number == self._main else where
            figures = _figures(pool, reading, peaks.get(pool.number, 0))
            found |= {f"{PREFIX}{own}{name}_bytes": nbytes for name, nbytes in figures.items()}
        return found


def _figures(pool: PoolReading, reading: Reading, step_peak: int) -> dict[str, int]:
    counters = pool.counters
    found = {"in_use": counters.in_use_bytes, "peak_in_use": counters.peak_in_use_bytes}
    if "reserved_bytes" not in pool.unknown:
        found["reserved"] = counters.reserved_bytes
    if is_whole := pool.detail != "counters" and pool.traits.has_every_request:
        found["step_peak"] = step_peak
    if (ceiling := ceiling_of(pool, reading)) is not None:
        peak = step_peak if is_whole else counters.peak_in_use_bytes
        found["headroom"] = max(ceiling - peak, 0)
    now = Counter({Role.OTHER: counters.in_use_bytes})
    at_peak = Counter({Role.OTHER: counters.peak_in_use_bytes})
    for row in pool.labels:
        for totals, nbytes in ((now, row.in_use_bytes), (at_peak, row.at_peak_bytes)):
            totals[Role.OTHER] -= nbytes
            totals[role_in(row.label)] += nbytes
    for group, totals in (("role", now), ("role_at_peak", at_peak)) if pool.labels else ():
        found |= {f"{group}/{role.key}": totals[role] for role in Role}
    return found
