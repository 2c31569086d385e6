"""One watch's peaks and counts, over the recorder's ledgers. Windows may overlap.

The first window on a pool starts that pool's own ledger again. One that opens while another is on
the pool gets a copy of the ledger, which takes the same events. Buffers are always copied.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from memviz.capture.origin import this_process
from memviz.capture.recorder import RECORDER
from memviz.ledger._native import BufferLedger, History, PoolLedger, add_copy, remove_copy
from memviz.ledger.ledger_set import Buffer, LedgerSet, Names, Place
from memviz.ledger.playback import Playback, batches_of
from memviz.model.labels import Layer
from memviz.model.readings import PEAKS, Part, Reading


class Window(LedgerSet):
    """Making one opens it. One thread at a time may open or close windows.

    One that is `for_a_child` leaves out what a forked process has inherited, which its parent
    counts: the blocks and buffers, and each pool until the child uses it.
    """

    def __init__(
        self, libraries: Collection[str], history_events: int, for_a_child: bool = False
    ) -> None:
        super().__init__(RECORDER.history, time.monotonic_ns())
        self.libraries, self.history_events = libraries, history_events
        self._copies: dict[PoolLedger, PoolLedger] = {}
        self._inherited: set[PoolLedger] = set()
        self._no_history = History(0, live=False)
        in_use = {name for other in RECORDER.windows for name in (None, *other.libraries)}
        pools = RECORDER.pools(libraries)
        self._dead_already = {pool for pool in pools if pool.is_dead}
        RECORDER.add_window(self)
        self.start_ns, self.start_cursor = RECORDER.last_start_ns, self.history.cursor
        for pool in pools:
            for ledger in () if pool.is_dead else pool.ledgers.copy().values():
                if for_a_child and ledger.counters["reserved_bytes"]:
                    self._copies[ledger] = copy = add_copy(ledger, time.monotonic_ns(), False)
                    self._inherited.add(copy)
                elif pool.library in in_use:
                    self._copies[ledger] = add_copy(ledger, time.monotonic_ns(), True)
                else:
                    ledger.begin_window(time.monotonic_ns())
        for buffer in () if for_a_child else RECORDER.buffers.copy().values():
            self.add_buffer(buffer)

    def close(self) -> None:
        RECORDER.remove_window(self)
        for ledger, copy in self._copies.items():
            remove_copy(ledger, copy)
        for number, buffer in RECORDER.buffers.copy().items():
            if own := self._buffers.get(number):
                buffer.ledger.remove_copy(own.ledger)

    def add_buffer(self, buffer: Buffer) -> None:
        number = buffer.ledger.number
        own = replace(buffer, ledger=BufferLedger(self._no_history, self._totals, number))
        if self._buffers.setdefault(number, own) is own:
            buffer.ledger.add_copy(own.ledger)
            if own.ledger.closed_ns:  # by another thread, just now
                self.close_buffer(buffer)

    def close_buffer(self, buffer: Buffer) -> None:
        if own := self._buffers.get(buffer.ledger.number):
            self._retire(own)

    @property
    def revision(self) -> object:
        """Changes whenever a reading would."""
        return RECORDER.revision, self.gpus, self.remarks

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def layers(self) -> Mapping[int, Layer]:
        return RECORDER.layers

    def names(self) -> Names:
        return RECORDER.names()

    def places(self) -> list[Place]:
        pools = [pool for pool in RECORDER.pools(self.libraries) if pool not in self._dead_already]
        places = [
            _place_of_copy(place, copy) if (copy := self._copies.get(place.ledger)) else place
            for place in RECORDER.places(pools)
        ]
        return [p for p in places if p.ledger not in self._inherited or _is_used(p.ledger)]

    def read(self, *parts: Part) -> Reading:
        return self.read_places(self.places(), parts)

    def as_playback(self) -> Playback:
        """Gives a copy of the ledgers as they are, which shares the history's pages."""
        checkpoint = self.checkpoint(self.places())
        end = checkpoint["cursor"]
        pieces = batches_of(self.history, max(self.start_cursor, end - self.history_events), end)
        playback = Playback.restore(checkpoint, self.names())
        playback.pieces, playback.origin = pieces, this_process()
        return playback


def _is_used(ledger: PoolLedger) -> bool:
    counters = ledger.counters
    return bool(counters["allocations"] or counters["failures"])


def _place_of_copy(place: Place, copy: PoolLedger) -> Place:
    """A library's own peak from before a copy began hides any lower one since."""
    facts = place.facts
    if facts.polled:
        whole, own = place.ledger.counters, copy.counters
        bounds: tuple[str, ...] = ()
        if facts.detail == "counters" or own["gaps"]:
            has_moved = own["allocations"] or "allocations" in facts.unknown
            hidden = [peak for peak in PEAKS if has_moved and own[peak] < whole[peak]]
            bounds = tuple(dict.fromkeys([*facts.lower_bounds, *hidden]))
        facts = replace(facts, lower_bounds=bounds)
    return Place(facts, copy)
