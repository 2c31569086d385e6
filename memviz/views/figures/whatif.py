"""The figure of a what-if."""

import math
from collections.abc import Sequence
from typing import cast

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from memviz.model.tables import printable
from memviz.model.units import Scale
from memviz.views.figures.style import NotebookFigure
from memviz.views.palette import LIGHT
from memviz.whatif.figures import Baseline, Candidate
from memviz.whatif.ranking import error_of, label_of

REQUESTED, WASTE, FAILURE, COUNT, INK = (
    LIGHT[name] for name in ("in-use", "cached", "failure", "unknown", "text")
)

Ranking = tuple[Baseline, Sequence[Candidate]]


def plot(pool: str, rankings: Sequence[Ranking], ax: Axes | None) -> Figure:
    if ax is not None:
        _peaks(ax, pool, *max(rankings, key=lambda ranking: ranking[0].floor_bytes))
        return cast(Figure, ax.figure)
    heights = [1.35 + 0.27 * len(candidates) for _, candidates in rankings]
    figure = NotebookFigure(figsize=(10, sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(rankings),
        3,
        squeeze=False,
        sharey="row",
        width_ratios=(5, 1.3, 1),
        height_ratios=heights,
    )
    for (peaks, calls, flushes), (baseline, candidates) in zip(grid, rankings, strict=True):
        _peaks(peaks, pool, baseline, candidates)
        _counts(calls, "driver calls", [candidate.driver_calls for candidate in candidates])
        _counts(flushes, "flushes", [candidate.flushes for candidate in candidates])
    return figure


def _peaks(ax: Axes, pool: str, baseline: Baseline, candidates: Sequence[Candidate]) -> None:
    unit, step = Scale.of(baseline.floor_bytes)
    floor, capacity = baseline.floor_bytes / step, (baseline.capacity_bytes or 0) / step
    peaks = [candidate.peak_reserved_bytes / step for candidate in candidates]
    # One candidate that is far worse than the rest would squeeze them all to nothing.
    longest = max(floor, min(max(peaks), 4 * sorted(peaks)[len(peaks) // 2]))
    for row, (candidate, peak) in enumerate(zip(candidates, peaks, strict=True)):
        length = min(peak, longest)
        if candidate.fits:
            ax.barh(row, min(floor, length), height=0.68, color=REQUESTED)
            ax.barh(row, max(length - floor, 0), left=floor, height=0.68, color=WASTE)
            text = f"{'→ ' * (peak > longest)}{math.ceil(peak):,}"
        else:
            ax.barh(row, length, height=0.68, fill=False, hatch="////", edgecolor=FAILURE, lw=0)
            text = "fails"
        end = max(length, capacity) if capacity < 1.12 * length else length
        ax.annotate(text, (end, row), (4, 0), textcoords="offset points", va="center", size=9)

    keys: list[Artist] = [
        Patch(color=REQUESTED, label=f"peak requested ({math.ceil(floor):,})"),
        Patch(color=WASTE, label="waste"),
    ]
    if 0 < capacity <= 2 * longest:
        longest = max(longest, capacity)
        keys.append(ax.axvline(capacity, color=INK, lw=1, ls="--", label="capacity"))
    for row, candidate in enumerate(candidates):
        if candidate.is_recorded and (cold := baseline.cold_peak_reserved_bytes):
            keys += ax.plot(cold / step, row, "|", color=INK, ms=13, label="from an empty cache")
    labels = [printable(label_of(candidate)) for candidate in candidates]
    ax.set_yticks(range(len(candidates)), labels, size=9, parse_math=False)
    for label, candidate in zip(ax.get_yticklabels(), candidates, strict=True):
        label.set_fontweight("bold" if candidate.is_recorded else "normal")
    ax.set(xlim=(0, 1.14 * longest or 1), ylim=(len(candidates) - 0.5, -0.5))
    ax.set_xlabel(f"predicted peak reserved, {unit} (replay error: {error_of(baseline)})", size=9)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    title = printable(f"What if: {pool} on {baseline.device}")
    ax.set_title(title, loc="left", size=11, pad=20, parse_math=False)
    ax.legend(
        handles=keys,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        frameon=False,
        fontsize=8.5,
        borderpad=0,
        borderaxespad=0.3,
    )
    _tidy(ax)


def _counts(ax: Axes, title: str, counts: Sequence[int]) -> None:
    bars = ax.barh(range(len(counts)), counts, height=0.68, color=COUNT)
    ax.bar_label(bars, [f"{count:,}" for count in counts], padding=4, size=9)
    ax.set(xlim=(0, 1.7 * max(*counts, 1)), xticks=[])
    ax.set_xlabel(title, size=9, loc="left")
    ax.spines["bottom"].set_visible(False)
    _tidy(ax)


def _tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labelsize=9)
