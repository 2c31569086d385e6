"""Byte counts and times: checked on the way in, readable on the way out."""

import operator
import re
from fractions import Fraction
from typing import NamedTuple

MiB = 2**20
MOST_BYTES = 2**60
"""The largest request or limit: above any device, but low enough not to overflow if rounded."""

UNKNOWN = "unknown"


def format_bytes(nbytes: int | None) -> str:
    if nbytes is None:
        return UNKNOWN
    if abs(nbytes) < 1024:
        return f"{nbytes} B"
    value = nbytes / 1024
    for unit in ("KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(value) < 1023.95:
            return f"{value:.1f} {unit}"
        value /= 1024
    return f"{value:,.1f} EiB"


def format_exact(nbytes: int) -> str:
    """For sizes that must not look alike when they differ, such as a bucket's key."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes and nbytes % (1 << shift) == 0:
            return f"{nbytes >> shift:,} {unit}"
    return f"{nbytes:,} B"


class Scale(NamedTuple):
    """One unit for sizes that are to be compared, fine enough to tell them apart.

    >>> Scale.of(3 * 2**30).format(3220 * 2**20), Scale.of(10**6).format(1025)
    ('3,220 MiB', '2 KiB')
    """

    unit: str
    step: int

    @classmethod
    def of(cls, nbytes: int) -> "Scale":
        if nbytes >= 2**25:
            return cls("MiB", 2**20)
        return cls("KiB", 2**10) if nbytes >= 2**15 else cls("B", 1)

    def number(self, nbytes: int | None) -> str:
        """Rounded up, so that a capacity which fits still does as printed."""
        return "–" if nbytes is None else f"{-(-nbytes // self.step):,}"

    def format(self, nbytes: int) -> str:
        return f"{self.number(nbytes)} {self.unit}"


def format_count(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "step"), counted(1200, "step")
    ('1 step', '1,200 steps')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(time_ns: int) -> str:
    for unit, scale in (("s", 10**9), ("ms", 10**6)):
        if time_ns >= scale:
            return f"{time_ns / scale:,.1f} {unit}"
    return f"{time_ns / 1000:.0f} µs"


def format_hit_rate(hits: int | None, misses: int | None) -> str:
    if hits is None or misses is None or hits + misses == 0:
        return "–"
    # Rounded down, so that 100% means no miss at all.
    return f"{100 * hits // (hits + misses)}%"


def parse_size(text: str) -> int:
    """KB, MB, GB and TB are powers of 1000. KiB and the like, and a bare letter, are of 1024.

    >>> parse_size("16GiB"), parse_size("16 GB"), parse_size("16g"), parse_size("1.5k")
    (17179869184, 16000000000, 17179869184, 1536)
    """
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} is not a size, such as 16GiB, 16 GB, 16g or a count of bytes.")
    number, letter, rest = match.groups()
    power = "kmgt".index(letter) + 1 if letter else 0
    return int(Fraction(number) * (1000 if rest == "b" else 1024) ** power)


def whole_number(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """Checks an integer argument, and names it in the error."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if number < least or (most is not None and number > most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {number}.")
    return number


def capacity_in(given: object) -> int | None:
    """Checks a `capacity_bytes` argument, which may be a text such as "16GiB"."""
    nbytes = parse_size(given) if isinstance(given, str) else given
    return None if nbytes is None else whole_number("capacity_bytes", nbytes, 1)


def format_change(nbytes: int) -> str:
    return "+" * (nbytes > 0) + format_bytes(nbytes)
