"""A run as a Perfetto trace: counters for each pool, marks, and each buffer's heads and copies."""

from collections import Counter
from typing import BinaryIO

import numpy as np

from memviz.formats.export.levels import EventsWithLevels, Levels, first_levels, stretches
from memviz.formats.export.perfetto_wire import BEGIN, END, INSTANT, Trace
from memviz.ledger.playback import Playback
from memviz.model.events import BUFFER_KINDS, Call, Cause, Edge, Event, Head, Kind, Tally
from memviz.model.progress import Progress
from memviz.model.readings import PoolReading

_SERIES = ("in use", "reserved")
_SHOWN_KINDS = (Kind.MARK, Kind.FAILURE, Kind.FLUSH, Kind.TALLY, *BUFFER_KINDS)


def write_perfetto(playback: Playback, file: BinaryIO, progress: Progress) -> None:
    export, levels = _Export(playback, Trace(file)), first_levels(playback)
    export.begin(levels)
    for stretch in stretches(playback, levels, progress):
        export.add_levels(stretch)
        for event in stretch.events[np.isin(stretch.events["kind"], _SHOWN_KINDS)].tolist():
            export.add_event(Event._make(event))
    export.end()


class _Export:
    def __init__(self, playback: Playback, trace: Trace) -> None:
        self._playback, self._names, self._trace = playback, playback.names, trace
        self._pools = {pool.number: pool for pool in playback.read("timeline").pools}
        self._levels: dict[tuple[int, int], int] = {}
        self._open_slices: Counter[int] = Counter()

    def begin(self, first_known: Levels) -> None:
        playback, trace = self._playback, self._trace
        notes = list(playback.remarks.notes)
        if not playback.remarks.timed:
            notes.append("The file has no times, so its events are drawn a millisecond apart.")
        notes += [f"{p.name} on {p.device}: {n}." for p in self._pools.values() for n in p.notes]
        for note in notes:
            trace.slice(playback.start_ns, trace.track("notes", "notes"), INSTANT, note)
        latest = playback.latest_pieces()
        first = latest[0].first if latest else playback.cursor
        for number, levels in first_known.items():
            for series in self._series(self._pools[number]):
                if first > playback.start_cursor:
                    self._add_timeline(self._pools[number], series)
                elif first == playback.start_cursor:
                    self._set_level(playback.start_ns, number, series, int(levels[series]))

    def end(self) -> None:
        end_ns = self._playback.end_ns
        for number, pool in self._pools.items():
            last = (pool.counters.in_use_bytes, pool.counters.reserved_bytes)
            for series in self._series(pool):
                self._set_level(end_ns, number, series, last[series])
        for track in list(self._open_slices.elements()):
            self._close(end_ns, track)

    def _series(self, pool: PoolReading) -> list[int]:
        fields = ("in_use_bytes", "reserved_bytes")
        return [series for series, field in enumerate(fields) if field not in pool.unknown]

    def _pool_track(self, number: int) -> int:
        return self._trace.track(("pool", number), " on ".join(self._names.pool(number)))

    def _counter(self, number: int, name: str) -> int:
        return self._trace.track((number, name), name, self._pool_track(number), of_bytes=True)

    def _set_level(self, time_ns: int, number: int, series: int, value: int) -> None:
        estimated = series == 0 and "peak_in_use_bytes" in self._pools[number].estimates
        track = self._counter(number, _SERIES[series] + " (estimate)" * estimated)
        self._trace.count(time_ns, track, value)
        self._levels[number, series] = value

    def _add_timeline(self, pool: PoolReading, series: int) -> None:
        """For a run whose earlier events are gone."""
        track = self._counter(pool.number, f"{_SERIES[series]}, highest in each interval")
        timeline = pool.timeline
        columns = (
            timeline.first_ns(),
            timeline.last_ns(),
            timeline.high(series),
            timeline.last(series),
        )
        for first_ns, last_ns, high, last in zip(*columns, strict=True):
            self._trace.count(first_ns, track, high)
            if last != high:
                self._trace.count(last_ns, track, last)

    def add_levels(self, stretch: EventsWithLevels) -> None:
        known = stretch.knows_in_use, stretch.knows_reserved
        for series, values in enumerate((stretch.in_use, stretch.reserved)):
            events = stretch.events[known[series]]
            columns = events["time_ns"], events["subject"], values[known[series]]
            for time_ns, number, value in zip(*(c.tolist() for c in columns), strict=True):
                if self._levels.get((number, series)) != value:
                    self._set_level(time_ns, number, series, value)

    def add_event(self, event: Event) -> None:
        site = {"site": self._playback.site_of(event.stack).label} if event.stack else {}
        if event.kind in BUFFER_KINDS:
            self._add_to_buffer(event, site)
        elif event.kind == Kind.MARK:
            self._add_mark(event, site)
        elif event.kind == Kind.FAILURE:
            self._add_to_pool(event, "out of memory", requested_bytes=event.amount, **site)
        elif event.kind == Kind.TALLY:
            if event.code == Tally.GAPS:
                self._add_to_pool(event, "gap in the history")
            elif event.code == Tally.PEAK_IN_USE:
                self._add_to_pool(event, "a peak since the last sample", in_use_bytes=event.size)
        else:
            cause = Cause(event.code).name.lower()
            self._add_to_pool(event, "flush", released_bytes=event.size, cause=cause, **site)

    def _add_to_pool(self, event: Event, name: str, **facts: int | str) -> None:
        parent = self._pool_track(event.subject)
        track = self._trace.track((parent, "events"), "flushes and failures", parent)
        self._trace.slice(event.time_ns, track, INSTANT, name, **facts)

    def _add_mark(self, event: Event, site: dict[str, str]) -> None:
        name = self._names.mark(event.subject)
        # Stretches from two threads need not nest. Perfetto shows tracks of one name as one.
        track = self._trace.track(("marks", event.code and event.subject), "marks")
        if event.code == Edge.END:
            self._close(event.time_ns, track)
        else:
            self._open_slices[track] += event.code == Edge.BEGIN
            self._trace.slice(event.time_ns, track, BEGIN if event.code else INSTANT, name, **site)

    def _add_to_buffer(self, event: Event, site: dict[str, str]) -> None:
        trace, now = self._trace, event.time_ns
        if event.kind == Kind.OPEN:
            return
        parent = trace.track(
            ("buffer", event.subject), " on ".join(self._names.buffer(event.subject))
        )
        heads = trace.track((parent, "head"), "head", parent)
        if event.kind != Kind.COPY:
            self._close(now, heads)
        if event.kind == Kind.CLOSE:
            return
        facts: dict[str, int | str] = {"call": Call(event.code).name.lower(), **site}
        if event.kind == Kind.TRANSITION:
            self._open_slices[heads] += 1
            trace.slice(now, heads, BEGIN, Head(event.after).name, **facts)
            return
        track = trace.track((parent, "copies"), "copies", parent)
        name = "copy to device" if event.after == Head.HEAD_AT_GPU.value else "copy to host"
        if event.code != Call.ASYNC_GPU_PUSH or (event.size and event.amount):
            trace.slice(max(now - event.amount, 0), track, BEGIN, name, bytes=event.size, **facts)
            trace.slice(now, track, END)
        elif event.size:  # when it ran is not known, only when it was queued and how long it took
            trace.slice(now, track, INSTANT, f"{name} queued", bytes=event.size, **facts)
        else:
            trace.slice(now, track, INSTANT, f"{name} done", duration_ns=event.amount, **facts)

    def _close(self, time_ns: int, track: int) -> None:
        if self._open_slices[track]:
            self._open_slices[track] -= 1
            self._trace.slice(time_ns, track, END)
