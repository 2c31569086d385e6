"""Refuses runs that can't give a reliable prediction. Each error says what differs."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from memviz.analysis.finding import at
from memviz.analysis.phases import FORWARD
from memviz.model.units import format_bytes
from memviz.whatif.blocks import NEVER, Blocks, Flags, Integers
from memviz.whatif.scaling.matching import MOST_BLOCKS, Match
from memviz.whatif.workload import PoolWorkload

# The share of a peak that may be in blocks which can't be matched or fitted.
MOST_UNEXPLAINED = 0.05
MOST_VARIATION = 0.02


def check_each(workloads: Mapping[int, PoolWorkload]) -> None:
    for size, workload in workloads.items():
        if workload.needed_bytes is not None:
            raise ValueError(f"The run at size {size} ran out of memory. Give runs that fit.")
        if workload.recorded.model is None:
            raise ValueError(f"memviz has no model of {workload.pool.name}, so can't replay it.")
        if workload.requests.gaps or workload.requests.lacks_the_first:
            raise ValueError(
                f"The run at size {size} lacks some of its events. Record only a few steps, or "
                "raise history_events or --max-size."
            )
    kinds = {(w.pool.name, w.recorded.model): size for size, w in workloads.items()}
    if len(kinds) > 1:
        uses = (f"size {n} uses {m.spec if m else pool}" for (pool, m), n in kinds.items())
        raise ValueError(f"The runs differ in their allocators: {', and '.join(uses)}.")


def check_steps_are_alike(size: int, run: Blocks) -> None:
    """Allows a few smaller steps, such as an epoch's last batch."""
    counted = (run.phases == FORWARD) & ~run.is_brief & (run.ends < NEVER)
    by_length: defaultdict[int, list[Integers]] = defaultdict(list)
    for places in np.split(np.arange(len(run)), run.round_starts):
        by_length[int(counted[places].sum())].append(places[counted[places]])
    by_length.pop(0, None)
    rounds = max(by_length.values(), key=len, default=[])
    totals = np.array([run.sizes[places].sum() for places in rounds])
    if len(rounds) > 1 and np.mean(totals >= (1 - MOST_VARIATION) * totals.max()) < 0.6:
        least, most = (rounds[index] for index in (totals.argmin(), totals.argmax()))
        worst = np.argmax(run.sizes[most] - run.sizes[least])
        sizes = (format_bytes(int(run.sizes[places[worst]])) for places in (least, most))
        raise ValueError(
            f"The job's sizes depend on its data: at size {size}, a block"
            f"{_place(run, most[worst])} has {' in one step and '.join(sizes)} in another. Pad "
            "each input to the largest that you expect, and try again."
        )


def check_match(runs: Mapping[int, Blocks], match: Match) -> None:
    for size, whole in runs.items():
        run, levels = match.runs[size], whole.levels(whole.sizes)
        if len(run) * 2 > match.paired[size].sum() * 3:
            _refuse_strangers(size, run, ~match.paired[size])
        if levels[: len(run)].max() < (1 - MOST_VARIATION) * levels.max():
            raise ValueError(
                f"The runs are not the same job: the run at size {size} peaks"
                f"{_place(whole, int(levels.argmax()))}, after the {len(run):,} allocations that "
                f"they have in common. Each must take the same steps, with at most {MOST_BLOCKS:,} "
                "allocations up to its peak."
            )
        peak = int(levels[: len(run)].argmax())
        strangers = run.live_at(peak) & ~match.paired[size] & ~run.is_brief
        if run.sizes[strangers].sum() > MOST_UNEXPLAINED * levels[peak]:
            _refuse_strangers(size, run, strangers)
    if not (match.sizes[:, -1] > match.sizes[:, 0])[match.sizes[:, 0] > 0].any():
        raise ValueError(
            f"No block is larger at size {max(runs)} than at {min(runs)}. Check that the job uses "
            "its size, and that each run is given with the size that it had."
        )


def _refuse_strangers(size: int, run: Blocks, which: Flags) -> None:
    places: Counter[str] = Counter()
    for index in np.flatnonzero(which)[:10_000].tolist():
        places[_place(run, index)] += int(run.sizes[index])
    ((place, nbytes),) = places.most_common(1)
    raise ValueError(
        f"The runs are not the same job: the run at size {size} allocates "
        f"{format_bytes(nbytes)}{place}, which the others do not."
    )


def check_fits(match: Match, is_regular: Flags, far: Integers) -> None:
    """`far` has the blocks' bytes at a much larger size."""
    run = match.runs[max(match.runs)]
    for sizes in (run.sizes, far):
        levels = run.levels(sizes)
        odd = run.live_at(int(levels.argmax())) & ~is_regular & ~run.is_brief
        if sizes[odd].sum() > MOST_UNEXPLAINED * levels.max():
            worst = int(np.argmax(sizes * odd))
            seen = ", ".join(
                f"{format_bytes(nbytes) if nbytes else 'none'} at size {size}"
                for size, nbytes in zip(match.runs, match.sizes[worst].tolist(), strict=True)
            )
            raise ValueError(
                f"A block{_place(run, worst)} does not follow the size: it has {seen}. Either the "
                "runs differ in something else, or the job's sizes depend on its data."
            )


def _place(run: Blocks, index: int) -> str:
    case = run.workload.case
    layer = case.layers.layer(int(run.labels[index]))
    return at(case.label(int(run.rows["stack"][index]))) + (f" in {layer.title}" if layer else "")
