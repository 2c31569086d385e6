"""The rows of an RMM log, also after a trip through a spreadsheet."""

import csv
import functools
import io
import json
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from memviz.libraries.rmm import log_cells
from memviz.libraries.rmm.log_cells import DAY_NS, HOUR_NS, SECOND_NS
from memviz.model.errors import FormatError
from memviz.model.events import Kind

MAX_LINE = 2**16

_ACTIONS = {"allocate": Kind.ALLOCATE, "free": Kind.FREE, "allocate failure": Kind.FAILURE}
_COLUMNS = ("action", "pointer", "size", "time", "stream", "thread")  # in the order of Row's fields
_STREAM = 1 + _COLUMNS.index("stream")
_NEEDED = _COLUMNS[:3]


class LogLayout(NamedTuple):
    encoding: str
    delimiter: str
    header_line: int
    headings: tuple[str, ...]


class Row(NamedTuple):
    line: int
    kind: int
    address: int
    size: int
    time_ns: int
    """From the first row's. Threads' rows may be a little out of order."""
    stream: int
    thread: int


def layout_of(start: bytes) -> LogLayout | None:
    """Looks for the header, which titles and blank rows may come before."""
    encoding = json.detect_encoding(start)  # UTF-8, 16 or 32, with a byte order mark or none
    lines = io.StringIO(start.decode(encoding, "replace"), newline=None)
    for number, line in enumerate(lines, 1):
        if not any(name in line.lower() for name in _NEEDED):
            continue
        for delimiter in ",;\t|":
            headings = tuple(cell.lower() for cell in _split(line, delimiter))
            missing = [name.title() for name in _NEEDED if name not in headings]
            if not missing:
                return LogLayout(encoding, delimiter, number, headings)
            if len(missing) == 1 and "stream" in headings:
                raise FormatError(f"this RMM log has no {missing[0]} column")
    return None


def _split(line: str, delimiter: str) -> list[str]:
    """A line at a time, so that a stray quote can't swallow the rows after it."""
    if '"' not in line:
        return list(map(str.strip, line.split(delimiter)))
    cells = next(csv.reader([line.strip("\n")], delimiter=delimiter, skipinitialspace=True))
    if len(cells) == 1 and delimiter in cells[0]:  # a sheet that held each line in one cell
        cells = cells[0].replace('"', "").split(delimiter)
    return [cell.strip() for cell in cells]


class _Clock:
    """Times of day, as the time since the first."""

    def __init__(self) -> None:
        self._shown: int | None = None
        self._elapsed = 0

    def read(self, cell: str) -> int:
        shown, period = log_cells.clock(cell)
        step = 0 if self._shown is None else (shown - self._shown) % period
        back = period - step
        if back < (50 if period == DAY_NS else 1) * 60 * SECOND_NS:
            step = -back
        elif period == DAY_NS and back <= HOUR_NS:  # the end of summer time
            step = HOUR_NS - back
        self._shown, self._elapsed = shown, self._elapsed + step
        return self._elapsed


class LogRows:
    """`cut_line` is the number of a last line that was cut or is no event, and is left out."""

    def __init__(self, file: BinaryIO, layout: LogLayout) -> None:
        self._text = io.TextIOWrapper(file, layout.encoding, "replace", newline=None)
        self._layout = layout
        headings = layout.headings
        parsers = (_action, _address, _size, _Clock().read, self._stream, _thread)
        self._parsers: list[tuple[int, int, Callable[[str], int]]] = [
            (field, headings.index(name), parse)
            for field, (name, parse) in enumerate(zip(_COLUMNS, parsers, strict=True), 1)
            if name in headings
        ]
        self._streams: dict[str, int] = {}
        self.timed = "time" in headings
        self.cut_line: int | None = None
        self._width = 0  # how many of the cells that we read the first row fills

    def __iter__(self) -> Iterator[Row]:
        lines = iter(functools.partial(self._text.readline, MAX_LINE), "")
        broken: FormatError | None = None
        for number, line in enumerate(lines, 1):
            # After a crash, a file may end in zeros.
            cells = _split(line.strip("\0\x1a\ufeff"), self._layout.delimiter)
            if number <= self._layout.header_line or not any(cells):
                continue
            if broken:
                raise broken
            try:
                row = self._row(number, cells, whole=line.endswith("\n"))
            except FormatError as error:
                if tuple(cell.lower() for cell in cells) == self._layout.headings:
                    continue
                if line.endswith("\n") and not self._width:
                    raise
                # A spreadsheet pads and ends a cut line, so only a row after it makes it an error.
                broken, self.cut_line = error, number
            else:
                yield row

    def _row(self, number: int, cells: list[str], whole: bool) -> Row:
        if len(cells) > len(self._layout.headings) and any(cells[len(self._layout.headings) :]):
            raise FormatError(f"line {number:,} of this RMM log has more cells than its header")
        if len(cells) >= self._width > 0 and not cells[self._width - 1]:
            cells = cells[: self._width - 1]
        values = [number, 0, 0, 0, 0, 0, 0]
        try:
            for field, column, parse in self._parsers:
                if not whole and field == _STREAM:
                    self._check_last_stream(cells[column])
                values[field] = parse(cells[column])
        except IndexError:
            name = self._layout.headings[column]
            raise FormatError(f"line {number:,} of this RMM log has no {name}") from None
        except ValueError as error:
            cell = f"the {self._layout.headings[column]} {cells[column][:40]!r}"
            raise FormatError(f"on line {number:,} of this RMM log, {cell} {error}") from None
        self._width = self._width or 1 + max(at for _, at, _ in self._parsers if cells[at])
        return Row._make(values)

    def _stream(self, cell: str) -> int:
        stream = self._streams.get(cell)
        if stream is None:
            stream = self._streams[cell] = (log_cells.pointer(cell) + 2**63) % 2**64 - 2**63
        return stream

    def _check_last_stream(self, cell: str) -> None:
        """With no line end after it, only the streams before it can tell if it is whole."""
        begins_another = any(other.startswith(cell) for other in self._streams)
        if cell not in self._streams and (begins_another or not cell):
            raise ValueError("is cut short")


def _action(cell: str) -> Kind:
    try:
        return _ACTIONS[cell.lower()]
    except KeyError:
        raise ValueError("is not allocate, free or allocate failure") from None


def _address(cell: str) -> int:
    if (address := log_cells.pointer(cell)) >> 62:
        raise ValueError("is out of range")
    return address


def _size(cell: str) -> int:
    # A request that failed may be for any size.
    return min(log_cells.whole(cell), 2**63 - 1)


def _thread(cell: str) -> int:
    return log_cells.whole(cell or "0") % 2**32
