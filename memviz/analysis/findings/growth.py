"""Whether a series of floors keeps growing, as against one that fills, saws or wanders."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

LEAST_RISES = 6


class Point(NamedTuple):
    """The least held from `time_ns` to the next point."""

    time_ns: int
    low_bytes: int


def steady_growth(points: Sequence[Point]) -> list[Point]:
    """The stretch at the end of the series over which it grows steadily. Empty if there is none.

    Epochs shorter than a step see its passing blocks too, so wider ones are tried as well. So are
    later starts, since a line may load a lot before it begins to leak a little.
    """
    floors = _floors(points)
    if len(set(floors)) <= LEAST_RISES or _has_levelled_off(floors):  # merging adds no rise
        return []
    for width in (1, 2, 3):
        merged = _merged(points, width)
        for part in (0, 1, 2):
            if rising := _rising(merged, len(merged) * part // 4):
                return rising
    return []


def _floors(points: Sequence[Point]) -> list[int]:
    """The least from each point on."""
    return list(itertools.accumulate((low for _, low in reversed(points)), min))[::-1]


def _has_levelled_off(floors: list[int]) -> bool:
    rises = [i for i in range(1, len(floors)) if floors[i] > floors[i - 1]]
    longest_wait = max((b - a for a, b in itertools.pairwise(rises[-LEAST_RISES:])), default=0)
    return len(floors) - 1 - rises[-1] > longest_wait


def _merged(points: Sequence[Point], width: int) -> list[Point]:
    starts = range(len(points) % width, len(points), width)
    return [
        Point(points[start].time_ns, min(low for _, low in points[start : start + width]))
        for start in starts
    ]


def _rising(points: list[Point], skip: int) -> list[Point]:
    lows = [low for _, low in points]
    floors = _floors(points)
    rises = [i for i in range(skip + 1, len(floors)) if floors[i] > floors[i - 1]]
    if len(rises) < LEAST_RISES:
        return []
    first, last = rises[0] - 1, len(floors) - 1
    span, growth = last - first, floors[last] - floors[first]
    third = span // 3
    early, late = floors[first + third] - floors[first], floors[last] - floors[last - third]
    middle = floors[last - third] - floors[first + third]
    on_the_floor = sum(lows[i] - floors[i] <= growth / 10 for i in range(first, last + 1))
    is_steady = (
        late >= early / 2
        and min(middle, late) >= growth / 8
        and on_the_floor >= 0.8 * (span + 1)
        and max(lows[:first], default=0) < floors[first] + 0.8 * growth  # not a saw's last tooth
    )
    return [Point(points[i].time_ns, floors[i]) for i in range(first, last + 1)] * is_steady


def slope(xs: Sequence[float], ys: Sequence[int]) -> float | None:
    """The median over all pairs, which a few odd points do not move."""
    pairs = itertools.combinations(zip(xs, ys, strict=True), 2)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 > x1]
    return statistics.median(slopes) if slopes else None
