"""The blocks that a run would have had, if some of its layers had been checkpointed.

A checkpointed call keeps only its input and its output. What it had saved for the backward pass is
freed once it has been used, and is made again as its backward pass begins.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memviz.analysis.phases import BACKWARD, FORWARD
from memviz.model.labels import ROLE_BITS, Role
from memviz.whatif.blocks import NEVER, Blocks, Integers

# How many allocations back a call's input is looked for, and the share of the call's largest block
# below which one is taken for statistics and not for an input or an output.
INPUT_REACH, LEAST_SHARE = 256, 1 / 256
USERS_OF_A_RESULT = 2


class Call(NamedTuple):
    """One forward call of a layer. Its fields are places among the blocks."""

    layer: str
    forward: range
    backward: range
    saved: Integers
    """The blocks that it made, and that its backward pass freed."""
    input: int | None
    output: int | None


def calls_of(blocks: Blocks, names: Sequence[str]) -> list[Call]:
    """The forward calls of those layers that had a backward pass."""
    find = blocks.workload.case.layers.finder(names)
    numbers = {name: number for number, name in enumerate(names)}
    layers, places = np.unique(blocks.layers, return_inverse=True)
    of_layers = [numbers.get(find(n << ROLE_BITS) or "", -1) for n in layers.tolist()]
    owners = np.array(of_layers)[places]
    backwards: dict[int, list[range]] = {}
    for owner, span in _runs(blocks, owners, BACKWARD):
        backwards.setdefault(owner, []).append(span)
    calls = []
    for owner, span in _runs(blocks, owners, FORWARD):
        own = np.arange(span.start, span.stop)
        ends, sizes = blocks.ends[own], blocks.sizes[own]
        later = [each for each in backwards.get(owner, ()) if each.start >= span.stop]
        later = [each for each in later if each.start < ends[ends < NEVER].max(initial=0)]
        freed = [int(sizes[(ends > each.start) & (ends <= each.stop)].sum()) for each in later]
        if any(freed):
            backward = later[int(np.argmax(freed))]
            saved = own[(ends > backward.start) & (ends <= backward.stop + 1)]
            least = LEAST_SHARE * sizes.max()
            edges = (_last_result(blocks, place, least) for place in (span.start, span.stop))
            calls.append(Call(names[owner], span, backward, saved, *edges))
    return calls


def _runs(blocks: Blocks, owners: Integers, phase: str) -> Iterator[tuple[int, range]]:
    """Each stretch of a phase's allocations that are one layer's. A workspace is no layer's."""
    places = np.flatnonzero(blocks.roles != Role.WORKSPACE)
    marked = np.where(blocks.phases[places] == phase, owners[places], -1)
    starts = np.flatnonzero(np.diff(marked, prepend=-2))
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(marked)], strict=True):
        if marked[start] >= 0:
            yield int(marked[start]), range(places[start], places[stop - 1] + 1)


def _last_result(blocks: Blocks, place: int, least_bytes: float) -> int | None:
    """The large block that was made last before this place, and is still live there."""
    near = np.arange(max(place - INPUT_REACH, 0), place)
    is_result = (blocks.ends[near] > place) & (blocks.sizes[near] >= least_bytes)
    is_result &= np.isin(blocks.roles[near], (Role.ACTIVATION, Role.TEMPORARY, Role.OTHER))
    return int(near[is_result][-1]) if is_result.any() else None


def _last_uses(blocks: Blocks, call: Call) -> Integers:
    """No event shows when a saved block would have gone, so each is taken to feed the next few."""
    own = np.array(call.forward)
    sizes = blocks.sizes[own]
    results = own[(sizes >= LEAST_SHARE * sizes.max()) & ~blocks.is_brief[own]]
    later = np.searchsorted(results, call.saved, "right") + USERS_OF_A_RESULT
    return np.append(results, call.forward.stop)[np.minimum(later, len(results))]


def checkpointed(blocks: Blocks, calls: Iterable[Call]) -> Blocks:
    """Times have fractions here, so that new blocks can go between the old."""
    calls, count = list(calls), len(blocks)
    sources, births = [np.arange(count)], [np.arange(count, dtype=float)]
    deaths = [blocks.ends - 0.5]
    for call in calls:
        # The second run stops once it has made all that was saved.
        again = np.arange(call.forward.start, call.saved.max() + 1)
        again = again[blocks.roles[again] != Role.WORKSPACE]
        ends, start = blocks.ends[again], call.backward.start - 0.4
        pace = 0.3 / (len(call.forward) + 1)
        within = start + pace * (np.minimum(ends, again[-1] + 1) - call.forward.start - 0.5)
        sources.append(again)
        births.append(start + pace * (again - call.forward.start))
        deaths.append(np.where(np.isin(again, call.saved), ends - 0.5, within))
        deaths[0][call.saved] = _last_uses(blocks, call) - 0.5
        if call.output in call.saved:  # the next layer may have saved it too
            deaths[0][call.output] = call.backward.start - 0.5
    for call in calls:
        if call.input is not None:
            deaths[0][call.input] = max(deaths[0][call.input], call.backward.stop - 0.5)
    order = np.argsort(born := np.concatenate(births), kind="stable")
    source, dead, born = np.concatenate(sources)[order], np.concatenate(deaths)[order], born[order]
    return replace(
        blocks,
        rows=blocks.rows[source],
        labels=blocks.labels[source],
        ends=np.where(dead > count, NEVER, np.searchsorted(born, dead)),
        others_at=np.searchsorted(born, blocks.others_at - 0.5),
    )
