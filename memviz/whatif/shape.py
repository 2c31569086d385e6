"""The shape of a program's steps, from its requests: how high the one that failed would have gone,
and whether its inputs vary in size."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from memviz.whatif._native import Steps

MOST_STEPS_READ = 400_000
MOST_ROUNDS = 64
RISING_ROUNDS, PILING_ROUNDS = 4, 3
LEAST_SIZES = 4


class RestOfStep(NamedTuple):
    rest_bytes: int
    """How far above the failed request the program would have gone, by its earlier rounds."""
    rising_rounds: int
    """How many rounds in a row, up to the failure, were each larger than the one before."""
    is_piling_up: bool
    """Its latest rounds kept much of what they made, as the layers of one pass do."""


class Variety(NamedTuple):
    stack: int
    sizes: int
    least_bytes: int
    most_bytes: int


class Round(NamedTuple):
    """An earlier turn of the loop. Its figures leave out blocks still live at the failure."""

    start_bytes: int
    here_bytes: int
    """At the request that corresponds to the one that failed."""
    later_bytes: int
    """The most from there to its end."""
    peak_bytes: int
    kept_bytes: int
    """How much higher the next one started, with all blocks counted."""


def need_after(steps: Steps, failed_at: int) -> RestOfStep | None:
    """A round is one turn of the program's loop, found by the order of its call stacks. None if
    the program failed in its first."""
    _, request, stack = steps.request_at(failed_at) or (0, 0, 0)
    stacks, sizes, ends = steps.lifetimes(failed_at, MOST_STEPS_READ)
    stacks, sizes, ends = [*stacks, stack], [*sizes, request], [*ends, -1]
    text = "".join([chr(each % 0x110000) for each in reversed(stacks)])
    period, matched = _longest_repeat(text)
    if len(set(text[:matched])) < 2:
        return None
    passing = _levels(sizes, ends, lasting=False)
    levels, last = _levels(sizes, ends, lasting=True), len(sizes) - 1
    start = min(range(last, last - min(period, matched), -1), key=lambda n: levels[n] - sizes[n])
    base = levels[start] - sizes[start]
    depth, rise = last - start, levels[last] - base

    rounds: list[Round] = []
    end, place = start, period
    while place > 0 and len(rounds) < MOST_ROUNDS and (first := last - place - depth) >= 0:
        here = last - place
        before = passing[first] - sizes[first] * (ends[first] >= 0)
        kept = levels[end] - sizes[end] - levels[first] + sizes[first]
        highs = max(passing[here:end]), max(passing[first:end])
        rounds.append(Round(before, passing[here], *highs, kept))
        end, place = first, text.find(text[: depth + 1], place + depth + 1)
    if not rounds:
        return None

    def rise_of(each: Round) -> int:
        return max(each.here_bytes - each.start_bytes, 1)

    alike = min(rounds, key=lambda each: abs(rise_of(each) - rise))
    rest = (alike.later_bytes - alike.here_bytes) * rise // rise_of(alike)
    # The largest round may come again, now on top of all that has been kept since. The very first
    # may have had searches for an algorithm in it.
    earlier = rounds[:-1] or rounds
    lowest = min(
        passing[start] - sizes[start] * (ends[start] >= 0), *(r.start_bytes for r in earlier)
    )
    again = base + max(each.peak_bytes for each in earlier) - lowest
    if len(rounds) < RISING_ROUNDS - 1 and abs(rise - rise_of(alike)) > rise / 50:
        rest += rise // 5  # its inputs vary, and too few have been seen to know the largest
    rises = itertools.pairwise([rise, *map(rise_of, rounds)])
    rising = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] > 1.01 * pair[1], rises))
    is_a_trend = rising >= RISING_ROUNDS + 2 or RISING_ROUNDS - 1 <= rising == len(rounds)
    piling = sum(4 * r.kept_bytes > r.peak_bytes - r.start_bytes for r in rounds[:PILING_ROUNDS])
    rest = max(rest, again - levels[last], 0)
    return RestOfStep(rest, (rising + 1) * is_a_trend, piling == PILING_ROUNDS)


def _longest_repeat(text: str) -> tuple[int, int]:
    """Where the longest start of a text occurs again, and its length. (0, 0) if none does."""
    low, high = 0, len(text) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if text.find(text[:middle], 1) > 0 else (low, middle - 1)
    place = text.find(text[:low], 1) if low else 0
    # A run of like layers matches anywhere in the round before, and belongs at the start of it.
    while place > low and (further := text.find(text[:low], place + 1, place + 2 * low)) > 0:
        place = further
    return place, low


def _levels(sizes: list[int], ends: list[int], *, lasting: bool) -> list[int]:
    """The bytes live just after each allocation, with the blocks that were never freed or not."""
    changes = [0] * (len(sizes) + 1)
    for index, (size, end) in enumerate(zip(sizes, ends, strict=True)):
        if end >= 0:
            changes[index] += size
            changes[end] -= size
        elif lasting:
            changes[index] += size
    return list(itertools.accumulate(changes))[:-1]


def varying_sizes(steps: Steps) -> list[Variety]:
    """The stacks that ask for a new size time and again, largest first. One that holds many blocks
    at once may only be a model's layers, whose sizes differ though the inputs' do not."""
    stacks, sizes, ends = steps.lifetimes(len(steps), MOST_STEPS_READ)
    blocks: defaultdict[int, list[int]] = defaultdict(list)
    for index, stack in enumerate(stacks):
        blocks[stack].append(index)
    found = []
    for stack, own in blocks.items():
        distinct = {sizes[index] for index in own}
        is_varied = len(distinct) >= max(LEAST_SIZES, min(len(own) // 2, 32))
        if is_varied and all(0 <= ends[a] <= b for a, b in zip(own, own[3:], strict=False)):
            found.append(Variety(stack, len(distinct), min(distinct), max(distinct)))
    return sorted(found, key=lambda each: -each.most_bytes)
