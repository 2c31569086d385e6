"""A run whose events are all in: its site series, and its pools as they were after any event."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from memviz.history._native import PoolCheckpoints, first_after
from memviz.history.series import RunSeries
from memviz.ledger._native import History
from memviz.ledger.ledger_set import Place
from memviz.ledger.playback import EventBatch, Playback, Records
from memviz.model.events import RECORD, decode

EVENTS_BETWEEN_CHECKPOINTS = 200_000
PIECES_AHEAD = 4
EVENTS_FOR_THREADS = 2**20


class Past:
    """Reads the events once. `all_series` are brought up to the end on the way."""

    def __init__(
        self, playback: Playback, places: Sequence[Place], all_series: Sequence[RunSeries] = ()
    ) -> None:
        self.playback, self._pieces = playback, playback.latest_pieces()
        self.first = self._pieces[0].first if self._pieces else playback.cursor
        self._places = {place.ledger.number: place for place in places}
        self._checkpoints = {
            number: PoolCheckpoints(p.ledger) for number, p in self._places.items()
        }
        ledgers = [place.ledger for place in places]
        for run_series in all_series:
            run_series.keep(ledgers)
            if run_series.cursor < self.first:
                run_series.skip_to(self.first, self._first_time_ns())
        self._drop(dropped := self.first)
        # To take the GIL back from a busy job costs more than a live history's page does.
        is_long = sum(piece.events for piece in self._pieces) > EVENTS_FOR_THREADS
        unpacked = _unpacked_ahead(self._pieces) if is_long else (p.unpack() for p in self._pieces)
        for piece, records in zip(self._pieces, unpacked, strict=True):
            if piece.first - dropped >= EVENTS_BETWEEN_CHECKPOINTS:
                self._drop(dropped := piece.first)
            for checkpoints in self._checkpoints.values():
                checkpoints.read(records, piece.first, without_gil=is_long)
            for run_series in all_series:
                if run_series.cursor < piece.first + piece.events:
                    run_series.read(records, piece.first)
        for checkpoints in self._checkpoints.values():
            checkpoints.finish(playback.cursor)
        for run_series in all_series:
            run_series.settle(ledgers)

    def _first_time_ns(self) -> int:
        if not self._pieces:
            return self.playback.end_ns
        return next(decode(bytes(self._pieces[0].unpack()[: RECORD.size]))).time_ns

    def _drop(self, cursor: int) -> None:
        for checkpoints in self._checkpoints.values():
            checkpoints.drop(cursor)

    def has(self, number: int) -> bool:
        return number in self._places

    def between(self, first: int, last: int) -> Iterator[tuple[int, Records]]:
        """The events from one cursor to another, in runs, each with the cursor before it."""
        for piece in self._pieces:
            start, end = max(first, piece.first), min(last, piece.first + piece.events)
            if start < end:
                offsets = ((cursor - piece.first) * RECORD.size for cursor in (start, end))
                yield start, memoryview(piece.unpack())[slice(*offsets)]

    def cursor_at(self, number: int, time_ns: int) -> int | None:
        """Just before a pool's first event that is later than this. None if that is not kept."""
        for piece in self._pieces:
            if (index := first_after(piece.unpack(), number, time_ns)) is not None:
                cursor = piece.first + index
                is_whole = self.first <= self.playback.start_cursor
                return cursor if is_whole or time_ns >= self._first_time_ns() else None
        ledger = self._places[number].ledger
        return self.playback.cursor if ledger.counters["changed_ns"] <= time_ns else None

    def place_at(self, number: int, cursor: int) -> Place | None:
        """A pool after so many events, with no counts or peaks. None if those are not kept."""
        if number not in self._places or not self.first <= cursor <= self.playback.cursor:
            return None
        place, checkpoints = self._places[number], self._checkpoints[number]
        index = bisect.bisect_right([point.cursor for point in checkpoints.points], cursor) - 1
        ledger = place.ledger.empty_like(History(0, live=False))
        point = checkpoints.points[index]
        checkpoints.load(point, self.between(point.cursor, cursor), ledger)
        return Place(place.facts, ledger)


def _unpacked_ahead(pieces: Sequence[EventBatch]) -> Iterable[Records]:
    """The next few are unpacked on other threads, since most of that needs no GIL."""
    with ThreadPoolExecutor(PIECES_AHEAD - 1, "memviz-unpack") as threads:
        ahead = deque(threads.submit(piece.unpack) for piece in pieces[:PIECES_AHEAD])
        for piece in pieces[PIECES_AHEAD:]:
            ahead.append(threads.submit(piece.unpack))
            yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
