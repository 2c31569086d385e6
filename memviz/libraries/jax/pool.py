"""The ledger of JAX's pool on one device: its own totals, and the arrays that samples find."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from memviz.capture.polling import Level, Meter, Poll, set_value
from memviz.capture.recorder import RECORDER, Pool
from memviz.model.events import Outcome, Tally
from memviz.model.readings import REQUESTED, RESERVED

_UNKNOWN = (*REQUESTED, "frees", "hits", "misses", "flushes", "retries", "private_bytes")
_SAMPLED = "its sites cover only the arrays that were live when memviz took a sample"

_pool = Pool("jax", library="jax", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)


class LiveArray(NamedTuple):
    identity: int
    """Its `id()`, which stands in for its address."""
    nbytes: int
    stack: int


def _poll(stats: Mapping[str, int]) -> Poll:
    in_use = Level(stats["bytes_in_use"], stats.get("peak_bytes_in_use"))
    held = stats.get("pool_bytes")
    reserved = in_use if held is None else Level(held, stats.get("peak_pool_bytes", held))
    return Poll(Level(0), in_use, reserved, {"allocations": stats.get("num_allocs", 0)})


class DevicePool:
    """If it `is_new`, its device had no pool when the watch began, so all its peaks count."""

    def __init__(self, name: str, stats: Mapping[str, int], *, is_new: bool) -> None:
        self.name, self.ledger = name, _pool.ledger_on(name)
        first = Poll(Level(0), Level(0, 0), Level(0, 0), {"allocations": 0})
        self._meter = Meter(first if is_new else _poll(stats))
        self._blocks: dict[LiveArray, int] = {}

    def has_changed(self, stats: Mapping[str, int]) -> bool:
        return self._meter.take(_poll(stats))

    def write(self, stats: Mapping[str, int], arrays: list[LiveArray] | None) -> None:
        """Takes its arrays oldest first, or None to leave the blocks as they are."""
        now, ledger, in_use = time.monotonic_ns(), self.ledger, stats["bytes_in_use"]
        if arrays is not None:
            for gone in self._blocks.keys() - set(arrays):
                ledger.free(now, self._blocks.pop(gone), 0)
        room, new = in_use - sum(array.nbytes for array in self._blocks), []
        for array in arrays or ():
            if array not in self._blocks and array.nbytes <= room:  # else it shares a buffer
                new.append(array)
                room -= array.nbytes
        # So that the new blocks bring the level up to JAX's own, and make no false peak.
        reserved = self._meter.reserved.last.current
        ledger.sample(now, in_use - sum(array.nbytes for array in new), reserved)
        for array in new:
            self._blocks[array] = address = array.identity
            ledger.allocate(
                now, address, array.nbytes, array.nbytes, 0, array.stack, Outcome.UNKNOWN
            )
        self._meter.write(ledger)
        set_value(ledger, Tally.LIMIT, stats.get("bytes_limit", 0))
        _pool.facts[self.name] = {
            "polled": True,
            "unknown": (*_UNKNOWN, *RESERVED * ("pool_bytes" not in stats)),
            "lower_bounds": self._meter.lower_bounds(ledger.counters),
            "notes": (_SAMPLED,),
        }

    def stop(self) -> None:
        while self._blocks:
            self.ledger.free(time.monotonic_ns(), self._blocks.popitem()[1], 0)
