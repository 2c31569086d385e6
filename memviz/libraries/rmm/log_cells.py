"""The values in an RMM log's cells, as RMM writes them and as spreadsheets write them back.

Each function raises ValueError, with words that follow the column's name and the value.
"""

import functools
import re
from decimal import Decimal

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS

_NULLS = ("(nil)", "nullptr", "null", "")
_GROUPED = re.compile(r"\d{1,3}(?:([,.' \u00a0\u202f\u2019])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]0+)?")
_LAKHS = re.compile(r"\d{1,2}(?:,\d\d)+,\d{3}")
_WHOLE = re.compile(r"(\d+)[.,]0*")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?e\+?\d\d?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:\S+[ T](?=\d+:))?(?:(\d+):)?(\d\d?):(\d\d?)(?:[.,:](\d+))?\s*(?:([ap])\.?m\.?)?",
    re.IGNORECASE,
)
_DAY_FRACTION = re.compile(r"0?[.,]\d+|\d[.,]\d+e-\d\d?|0", re.IGNORECASE)


def whole(cell: str) -> int:
    """Sizes are whole, so in `1.024` the point can only part the thousands."""
    if cell.isdecimal():
        return int(cell)
    if match := _GROUPED.fullmatch(cell):
        return int(re.split(r"[.,]", cell.replace(match[1], ""))[0])
    if _LAKHS.fullmatch(cell):
        return int(cell.replace(",", ""))
    if match := _WHOLE.fullmatch(cell):
        return int(match[1])
    if _SCIENTIFIC.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        if number.as_tuple().exponent > 0:  # type: ignore[operator]
            raise ValueError("has lost digits in a spreadsheet. Use the log that RMM wrote")
        if number == int(number):
            return int(number)
    raise ValueError("is not a whole number")


def pointer(cell: str) -> int:
    try:
        if cell.startswith(("0x", "0X")):
            return int(cell, 16)
        return 0 if cell.lower() in _NULLS else whole(cell)
    except ValueError:
        raise ValueError("is not an address") from None


def clock(cell: str) -> tuple[int, int]:
    """Nanoseconds, and after how many that clock starts again. Excel shows only the minutes."""
    if len(cell) == 15 and cell[8] == "." and cell[9:].isdecimal() and cell[5] == ":":
        time_ns, period = _whole_seconds(cell[:8])  # as RMM writes it, and so as nearly all are
        return time_ns + int(cell[9:]) * 1000, period
    return _any_clock(cell)


def _any_clock(cell: str) -> tuple[int, int]:
    if match := _CLOCK.fullmatch(cell):
        hours, minutes, seconds, fraction, half = match.groups()
        time_ns = (int(minutes) * 60 + int(seconds)) * SECOND_NS
        time_ns += int((fraction or "")[:9].ljust(9, "0"))
        if hours is None:
            return time_ns, HOUR_NS
        hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours) % 24
        return time_ns + hour * HOUR_NS, DAY_NS
    if _DAY_FRACTION.fullmatch(cell):
        return round(Decimal(cell.replace(",", ".")) * DAY_NS), DAY_NS
    raise ValueError("is not a time of day")


_whole_seconds = functools.lru_cache(maxsize=4)(_any_clock)
