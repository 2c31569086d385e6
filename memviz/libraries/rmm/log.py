"""Reads the CSV log of RMM's `LoggingResourceAdaptor`.

Times have no date, so a log counts on past midnight, and a silence of 23 hours or more loses time.
Blocks that are freed but were never allocated are taken to be live from the start. Rows that
contradict earlier ones make the figures estimates, and more than one in fifty refuses the log.
"""

import re
from array import array

from memviz.formats.source import InputFile
from memviz.ledger.ledger_set import Names
from memviz.ledger.playback import Playback
from memviz.libraries.rmm.log_rows import LogRows, Row, layout_of
from memviz.model.errors import FormatError
from memviz.model.events import Kind, Outcome
from memviz.model.readings import PEAKS, REQUESTED, RESERVED, UNTIMED_STEP_NS, PoolFacts, Remarks
from memviz.model.sites import EARLIER, NO_STACK

_START_NS = 1
_MAX_BLOCK_BYTES = 2**50
_JITTER_NS = 10**9


class _Log:
    """The events, packed, what they show to have been live before them, and what is amiss."""

    def __init__(self) -> None:
        self.events = array("q")
        self.earlier: list[Row] = []
        self.contradictions = self.steps_back = 0
        self.first_doubt: int | None = None
        self._live: dict[int, int] = {}
        self._seen: set[int] = set()
        self._empty: set[int] = {0}
        self._time_ns = 0
        self._times_ns: dict[int, int] = {}

    def add(self, row: Row) -> None:
        # A thread's own rows are in order. Without the column, all rows seem to be one thread's.
        own_ns = self._times_ns.get(row.thread, row.time_ns) - (0 if row.thread else _JITTER_NS)
        if row.time_ns < max(own_ns, self._time_ns - _JITTER_NS):
            self.steps_back += 1
            self._doubt(row)
        self._time_ns = self._times_ns[row.thread] = row.time_ns
        if row.size == 0 and row.kind == Kind.ALLOCATE:
            self._empty.add(row.address)
        if row.kind != Kind.FAILURE:
            if row.size == 0 and row.address in self._empty:
                return  # an empty request has no block
            self._follow_block(row)
        self.events.extend(row[1:])

    def _follow_block(self, row: Row) -> None:
        if row.address == 0 or row.size > _MAX_BLOCK_BYTES:
            fault = "is larger than any device" if row.address else "has no pointer"
            raise FormatError(f"the block on line {row.line:,} of this RMM log {fault}")
        size = self._live.pop(row.address, None)
        if row.kind == Kind.ALLOCATE:
            self._live[row.address] = row.size
        if row.kind == Kind.FREE and row.address not in self._seen:
            self.earlier.append(row)
        elif (size is None) == (row.kind == Kind.FREE):
            self.contradictions += 1
            self._doubt(row)
        elif row.kind == Kind.FREE and size != row.size:
            self._doubt(row)
        self._seen.add(row.address)

    def _doubt(self, row: Row) -> None:
        self.first_doubt = self.first_doubt or row.line

    def __len__(self) -> int:
        return len(self.events) // (len(Row._fields) - 1)


def read_log(source: InputFile, name: str) -> Playback:
    layout = layout_of(source.start)
    assert layout is not None
    rows, log = LogRows(source.file, layout), _Log()
    for row in rows:
        log.add(row)
    if log.contradictions + log.steps_back > max(len(log) // 50, 4):
        raise FormatError(
            f"the rows of this RMM log are out of order, first on line {log.first_doubt:,}, as if "
            "sorted or filtered, or written by several processes. Use the log that RMM wrote"
        )
    in_name = re.findall(r"\.dev(\d{1,4})(?!\d)", name, re.IGNORECASE)
    facts = _facts(log, int(in_name[-1]) if in_name else None)
    names = Names(
        lambda number: EARLIER if number else NO_STACK,
        {1: (facts.name, facts.device)},
        {},
        {},
    )
    playback = Playback(names, _START_NS)
    notes = (
        [f"The last line, {rows.cut_line:,}, was cut short or is no event, and is left out."]
        if rows.cut_line
        else []
    )
    playback.remarks = Remarks(tuple(notes), cut_short=bool(notes), timed=rows.timed)

    ledger, history = playback.add_pool(facts, 1), playback.history
    for row in log.earlier:
        ledger.allocate(_START_NS, row.address, row.size, row.size, row.stream, 1, Outcome.UNKNOWN)
    playback.begin_events(len(log) + log.contradictions)
    now, events = _START_NS, zip(*[iter(log.events)] * (len(Row._fields) - 1), strict=True)
    for kind, address, size, time_ns, stream, history.thread in events:
        now = max(now, _START_NS + time_ns) if rows.timed else now + UNTIMED_STEP_NS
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
    in_mid_run = log.earlier and not log.first_doubt
    if in_mid_run:
        notes.append("the log starts in mid-run, so all its figures are lower bounds")
    if log.first_doubt:
        estimates += REQUESTED
        notes.append(
            f"line {log.first_doubt:,} does not follow from those before it, as if rows were "
            "missing or out of order, so requested is an estimate too"
        )
    return PoolFacts(
        "rmm",
        f"cuda:{device or 0}",
        "blocks",
        notes=tuple(notes),
        unknown=(*RESERVED, "flushes"),
        estimates=tuple(estimates),
        lower_bounds=("requested_bytes", "in_use_bytes", *PEAKS[:2]) if in_mid_run else (),
    )
