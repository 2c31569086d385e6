"""Finds each block of the largest run in the smaller ones."""

import ntpath
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from memviz.model.labels import ROLE_BITS
from memviz.model.sites import BACKWARD_FRAME, Stack, is_cell
from memviz.whatif._native import align
from memviz.whatif.blocks import Blocks, Flags, Integers

MOST_BLOCKS = 1_000_000
TELLING_FRAMES = 3


class Match(NamedTuple):
    runs: dict[int, Blocks]
    """By rising size, each cut to the part that they all have."""
    sizes: Integers
    """A row for each block of the largest run, and a column for each run. 0 where it has none."""
    paired: dict[int, Flags]
    """For each run, which of its blocks have a partner in another."""


def match(runs: Mapping[int, Blocks]) -> Match:
    numbers: dict[object, int] = {}
    *smaller, top = sorted(runs)
    bounds = _common_rounds(runs)
    cut = {size: runs[size].first(bounds[size][-1]) for size in (*smaller, top)}
    features = {size: _features(blocks, numbers) for size, blocks in cut.items()}
    partners = {size: np.full(len(cut[top]), -1) for size in smaller}
    for size, found in partners.items():
        last = len(bounds[top]) - 2
        for index in range(last + 1):
            ours, theirs = (slice(*bounds[n][index : index + 2]) for n in (top, size))
            rows = features[top][ours], features[size][theirs]
            pairs = np.array(align(*rows, top / size, index == last), np.int64)
            _pair_out_of_order(*rows, pairs)
            found[ours] = np.where(pairs < 0, -1, pairs + theirs.start)

    # With no rounds to count, the runs may still differ in how often their loop turned.
    ends = {size: int(np.flatnonzero(partners[size] >= 0).max(initial=0)) + 1 for size in smaller}
    count = min(ends.values())
    columns, paired = [], {}
    for size, found in partners.items():
        found = found[:count]
        columns.append(np.where(found < 0, 0, cut[size].sizes[found]))
        cut[size] = cut[size].first(max(int(found.max()) + 1, 1))
        paired[size] = np.isin(np.arange(len(cut[size])), found)
    cut[top], paired[top] = cut[top].first(count), np.any(columns, axis=0)
    return Match(cut, np.column_stack([*columns, cut[top].sizes]), paired)


def _pair_out_of_order(one: Integers, other: Integers, pairs: Integers) -> None:
    """Threads that load weights take their turns in another order in each run."""
    left: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for index in np.setdiff1d(np.arange(len(other)), pairs)[::-1].tolist():
        left[other[index, 0], other[index, 2]].append(index)
    for index in np.flatnonzero(pairs < 0).tolist():
        if alike := left.get((one[index, 0], one[index, 2])):
            pairs[index] = alike.pop()


def _common_rounds(runs: Mapping[int, Blocks]) -> dict[int, list[int]]:
    """Where each run's rounds begin, and where the last ends."""
    bounds = {size: [0, *run.round_starts.tolist(), len(run)] for size, run in runs.items()}
    counts = {sum(place <= MOST_BLOCKS for place in places) for places in bounds.values()}
    # One pass over the same data has fewer batches if they are larger, and a smaller last one.
    kept = max(min(counts) - (len(counts) > 1 and min(counts) > 3), 2)
    return {size: [min(n, MOST_BLOCKS) for n in places[:kept]] for size, places in bounds.items()}


def _features(blocks: Blocks, numbers: dict[object, int]) -> Integers:
    """The rows that `align` takes. `numbers` is shared by all the runs."""
    case = blocks.workload.case

    def number(key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    places = blocks.by_stack(lambda n: number((case.phase(n), _place_of(case.stack_of(n)))))
    layers, positions = np.unique(blocks.layers, return_inverse=True)
    names = np.array([number(case.layers.layer(n << ROLE_BITS)) for n in layers.tolist()])
    makers = places << 32 | names[positions] << 1
    enders = np.append(makers, -1)[np.minimum(blocks.ends, len(blocks))]
    return np.column_stack([makers, enders | blocks.is_brief, blocks.sizes])


def _place_of(stack: Stack) -> object:
    """A key for a stack that survives an edit or a move of the script, and a rerun of its cell."""
    frames = [frame for frame in stack.frames if frame != BACKWARD_FRAME and frame[1] > 0]
    inner = []
    for frame in frames[:TELLING_FRAMES]:
        if f"{frame[0]}:{frame[1]}" == stack.site.label or is_cell(frame):
            break
        if frame[0].endswith(".py") and "inductor" not in frame[0]:  # which names files by hashes
            inner.append((ntpath.basename(frame[0]), frame[2]))
    return stack.site.function, tuple(inner)
