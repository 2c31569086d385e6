"""Whether a series of floors keeps growing, as against one that fills, saws or wanders."""

import itertools
import statistics
from bisect import bisect_right
from collections.abc import Sequence

from memviz.model.evidence import Epoch

LEAST_RISES = 6


def steady_growth(epochs: Sequence[Epoch], least_rises: int = LEAST_RISES) -> list[Epoch]:
    """The stretch at the end of the series over which it grows steadily. Empty if there is none.

    Epochs shorter than a step see its passing blocks too, so wider ones are tried as well. So are
    later starts, since a line may load a lot before it begins to leak a little.
    """
    floors = _floors(epochs)
    if len(set(floors)) <= least_rises or _has_levelled_off(floors):  # merging adds no rise
        return []
    for width in (1, 2, 3):
        merged = _merged(epochs, width)
        for part in (0, 1, 2):
            if rising := _rising(merged, len(merged) * part // 4, least_rises):
                return rising
    return []


def _floors(epochs: Sequence[Epoch]) -> list[int]:
    """The least from each epoch on."""
    return list(itertools.accumulate((epoch.low_bytes for epoch in reversed(epochs)), min))[::-1]


def _has_levelled_off(floors: list[int]) -> bool:
    rises = [i for i in range(1, len(floors)) if floors[i] > floors[i - 1]]
    longest_wait = max((b - a for a, b in itertools.pairwise(rises[-LEAST_RISES:])), default=0)
    return len(floors) - 1 - rises[-1] > longest_wait


def _merged(epochs: Sequence[Epoch], width: int) -> list[Epoch]:
    lows = [epoch.low_bytes for epoch in epochs]
    return [
        Epoch(*epochs[start][:-1], min(lows[start : start + width]))
        for start in range(len(epochs) % width, len(epochs), width)
    ]


def _rising(epochs: list[Epoch], skip: int, least_rises: int) -> list[Epoch]:
    lows, floors = [epoch.low_bytes for epoch in epochs], _floors(epochs)
    rises = [i for i in range(skip + 1, len(floors)) if floors[i] > floors[i - 1]]
    if len(rises) < least_rises:
        return []
    first = rises[0] - 1
    earlier, epochs, lows, floors = lows[:first], epochs[first:], lows[first:], floors[first:]
    growth = floors[-1] - floors[0]
    on_the_floor = sum(low - floor <= growth / 10 for low, floor in zip(lows, floors, strict=True))
    # A cache allocates ever more rarely as it fills, which only the pool's other work can show.
    # Many small requests upset one measure of that work, and a few large ones the other.
    clocks = ([epoch.count for epoch in epochs], [epoch.allocated_bytes for epoch in epochs])
    is_steady = (
        _is_even(range(len(floors)), floors)
        and any(clock[0] == clock[-1] or _is_even(clock, floors) for clock in clocks)
        and on_the_floor >= 0.8 * len(floors)
        and max(earlier, default=0) < floors[0] + 0.8 * growth  # not a saw's last tooth
    )
    if not is_steady:
        return []
    return [e._replace(low_bytes=floor) for e, floor in zip(epochs, floors, strict=True)]


def _is_even(clock: Sequence[int], floors: list[int]) -> bool:
    """Whether it grows in each third, and not much less in the last than in the first."""
    span = clock[-1] - clock[0]
    one, two = (_between(clock, floors, clock[0] + span * thirds / 3) for thirds in (1, 2))
    early, middle, late = one - floors[0], two - one, floors[-1] - two
    return late >= early / 2 and min(middle, late) >= (floors[-1] - floors[0]) / 8


def _between(clock: Sequence[int], floors: list[int], moment: float) -> float:
    after = min(max(bisect_right(clock, moment), 1), len(clock) - 1)
    share = (moment - clock[after - 1]) / max(clock[after] - clock[after - 1], 1)
    return floors[after - 1] + share * (floors[after] - floors[after - 1])


def slope(xs: Sequence[float], ys: Sequence[int]) -> float | None:
    """The median over all pairs, which a few odd points do not move."""
    pairs = itertools.combinations(zip(xs, ys, strict=True), 2)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 > x1]
    return statistics.median(slopes) if slopes else None
