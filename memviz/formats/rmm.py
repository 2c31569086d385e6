"""Reads the CSV log of RMM's `LoggingResourceAdaptor`."""

import re
from array import array

from memviz.core.accounts import Names
from memviz.core.errors import FormatError
from memviz.core.events import Kind, Outcome
from memviz.core.playback import Playback
from memviz.core.readings import PEAKS, RESERVED, UNTIMED_STEP_NS, PoolFacts, Remarks
from memviz.core.sites import EARLIER, NO_SITE, Stack
from memviz.formats.rmm_rows import Layout, Row, Rows
from memviz.formats.source import Source

_START_NS = 1
_MAX_BLOCK_BYTES = 2**50


class _Log:
    """The events, packed, and what they show to have been live before them."""

    def __init__(self) -> None:
        self.events = array("q")
        self.earlier: list[Row] = []
        self.contradictions: list[int] = []
        self._live: dict[int, int] = {}
        self._seen: set[int] = set()

    def add(self, row: Row) -> None:
        if row.kind != Kind.FAILURE:
            if row.size == 0 and (row.address == 0 or row.address in self._live):
                return  # an empty request has no block
            if row.address == 0 or row.size > _MAX_BLOCK_BYTES:
                fault = "is larger than any device" if row.address else "has no pointer"
                raise FormatError(f"the block on line {row.line:,} of this RMM log {fault}")
            size = self._live.pop(row.address, None)
            if row.kind == Kind.ALLOCATE:
                self._live[row.address] = row.size
                agrees = size is None
            elif row.address in self._seen:
                agrees = size is not None
            else:
                self.earlier.append(row)
                agrees = True
            self._seen.add(row.address)
            if not agrees:
                self.contradictions.append(row.line)
        self.events.extend(row[1:])

    def __len__(self) -> int:
        return len(self.events) // (len(Row._fields) - 1)


def read_log(source: Source, layout: Layout, name: str) -> Playback:
    rows, log = Rows(source.file, layout), _Log()
    for row in rows:
        log.add(row)
    if len(log.contradictions) > max(len(log) // 20, 2):
        raise FormatError(
            f"the rows of this RMM log contradict each other, first on line "
            f"{log.contradictions[0]:,}. Were they sorted or filtered, or did several processes "
            "write to it?"
        )
    in_name = re.findall(r"\.dev(\d{1,4})(?!\d)", name, re.IGNORECASE)
    facts = _facts(log, int(in_name[-1]) if in_name else None)
    names = Names(
        [Stack(NO_SITE, ()), EARLIER].__getitem__, {1: (facts.name, facts.device)}, {}, {}
    )
    playback = Playback(names, _START_NS)
    notes = (
        [f"The last line, {rows.cut_line:,}, was cut short and is left out."]
        if rows.cut_line
        else []
    )
    playback.remarks = Remarks(tuple(notes), cut_short=bool(notes), timed=rows.timed)

    ledger, history = playback.add_pool(facts, 1), playback.history
    for row in log.earlier:
        ledger.allocate(_START_NS, row.address, row.size, row.size, row.stream, 1, Outcome.UNKNOWN)
    playback.begin_events(len(log) + len(log.contradictions))
    now, events = _START_NS, zip(*[iter(log.events)] * (len(Row._fields) - 1), strict=True)
    for kind, address, size, time_ns, stream, history.thread in events:
        now = _START_NS + time_ns if rows.timed else now + UNTIMED_STEP_NS
        if kind == Kind.ALLOCATE:
            ledger.allocate(now, address, size, size, stream, 0, Outcome.UNKNOWN)
        elif kind == Kind.FREE:
            ledger.free(now, address, 0)
        else:
            ledger.failure(now, size, stream, 0)
    playback.end_ns = now
    playback.end_events()
    return playback


def _facts(log: _Log, device: int | None) -> PoolFacts:
    notes = [
        "the log has only requests, so reserved is unknown, and in use is an estimate that leaves "
        "out any rounding"
    ]
    estimates = ["in_use_bytes", "peak_in_use_bytes"]
    if device is None:
        notes.append("the file's name has no .dev0 or the like, so the device may be another")
    if log.earlier:
        notes.append("the log starts in mid-run, so all its figures are lower bounds")
    if log.contradictions:
        estimates += ["requested_bytes", "peak_requested_bytes"]
        notes.append(
            f"rows seem to be missing before line {log.contradictions[0]:,}, so requested is an "
            "estimate too"
        )
    return PoolFacts(
        "rmm",
        f"cuda:{device or 0}",
        "blocks",
        notes=tuple(notes),
        unknown=(*RESERVED, "flushes"),
        estimates=tuple(estimates),
        lower_bounds=("requested_bytes", "in_use_bytes", *PEAKS[:2]) if log.earlier else (),
    )
