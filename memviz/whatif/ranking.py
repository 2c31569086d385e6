"""One device's candidates, as a table."""

from collections.abc import Callable, Sequence

from memviz.analysis.finding import at
from memviz.model.sites import NO_SITE
from memviz.model.tables import Prose, Table
from memviz.model.units import UNKNOWN, Scale, format_bytes
from memviz.whatif.figures import Baseline, Candidate

MAX_LABEL = 56


def label_of(candidate: Candidate) -> str:
    spec = candidate.allocator
    if len(spec) > MAX_LABEL:
        spec = f"{spec[: MAX_LABEL // 2]}…{spec[1 - MAX_LABEL // 2 :]}"
    return spec + " (recorded)" * candidate.is_recorded


def error_of(baseline: Baseline) -> str:
    error, truth = baseline.replay_error_bytes, baseline.recorded_peak_reserved_bytes
    if error is None or not truth:
        return UNKNOWN
    share = 100 * error / truth
    return "0" if not error else f"{share:+.1f}%" if abs(share) >= 0.05 else "<0.1%"


def ranking(pool: str, baseline: Baseline, candidates: Sequence[Candidate]) -> list[Table]:
    scale = Scale.of(baseline.floor_bytes)

    def smallest(c: Candidate) -> str:
        is_bound = c.smallest_capacity_bytes is not None and not c.is_smallest_capacity
        return "≤ " * is_bound + scale.number(c.smallest_capacity_bytes)

    fits = "meets the request" if baseline.ends_in_failure else "fits"
    cells: dict[str, Callable[[Candidate], str]] = {
        "allocator": label_of,
        fits: lambda c: "yes" if c.fits else "no",
        ">peak reserved": lambda c: scale.number(c.peak_reserved_bytes if c.fits else None),
        ">error": lambda c: error_of(baseline),
        ">waste": lambda c: scale.number(c.waste_bytes),
        ">driver calls": lambda c: f"{c.driver_calls:,}",
        ">flushes": lambda c: f"{c.flushes:,}",
        ">fits in": smallest,
    }
    if baseline.capacity_bytes is None and all(c.fits for c in candidates):
        del cells[fits]
    if all(c.smallest_capacity_bytes is None for c in candidates):
        del cells[">fits in"]
    rows = [[cell(candidate) for cell in cells.values()] for candidate in candidates]
    for label, nbytes in (
        ("the recorded one, from an empty cache", baseline.cold_peak_reserved_bytes),
        ("peak requested", baseline.floor_bytes),
    ):
        beside = {"allocator": label, ">peak reserved": scale.number(nbytes)}
        rows += [[beside.get(column, "") for column in cells]] * (nbytes is not None)

    title = f"Predicted for {pool} on {baseline.device}, in {scale.unit}"
    if baseline.capacity_bytes is not None:
        finer = min(scale, Scale.of(baseline.capacity_bytes), key=lambda each: each.step)
        title += f", with a capacity of {finer.format(baseline.capacity_bytes)}"
    legend = [_of_capacities(candidates, scale)] * (">fits in" in cells)
    notes = [*_failures(candidates), *legend, *baseline.notes]
    return [Table(title, list(cells), rows), Prose("", (), (), notes)]


def _of_capacities(candidates: Sequence[Candidate], scale: Scale) -> str:
    text = '"Fits in" is the smallest capacity that fits. Some larger capacities may still fail.'
    unsafe = [
        f"{label_of(c)} fails in some capacities up to {scale.format(c.safe_capacity_bytes)}"
        for c in candidates
        if c.safe_capacity_bytes and c.safe_capacity_bytes != c.smallest_capacity_bytes
        if c.is_recorded or c is candidates[0]
    ]
    return f"{text} {'; '.join(unsafe)}." if unsafe else text


def _failures(candidates: Sequence[Candidate]) -> list[str]:
    """One line for each request that some candidates fail on."""
    failing: dict[str, list[str]] = {}
    for c in candidates:
        request = "the blocks that were live at the start"
        if c.failed_request_bytes is not None:
            where = at(c.failed_site or NO_SITE.label)
            request = f"a request for {format_bytes(c.failed_request_bytes)}{where}"
        if not c.fits:
            failing.setdefault(request, []).append(c.allocator)
    lines: list[str] = []
    for request, names in sorted(failing.items(), key=lambda pair: len(pair[1])):
        who = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        if len(names) > 2 and len(lines) == len(failing) - 1:
            who = "The rest that do not fit" if lines else "All that do not fit"
        lines.append(f"{who} {'fails' if len(names) == 1 else 'fail'} on {request}.")
    return lines
