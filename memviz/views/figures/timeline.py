"""What each site of a pool held over time."""

from array import array
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from memviz.model.units import format_bytes
from memviz.views.figures.style import (
    TEXT_SIZE,
    byte_axis,
    finish,
    key,
    plain,
    pool_name,
    say_instead,
    site_colour,
    time_axis,
)
from memviz.views.palette import LIGHT
from memviz.views.state.columns import columns_in
from memviz.views.state.part import Part

BINS, MAX_MARKS = 600, 12


def highest_in_bins(run: Part, pool: Part) -> np.ndarray:
    """A row for each bin of time: the most reserved, the most in use, and then, at that moment, the
    coloured sites and all other sites. So no spike is lost."""
    columns, end = columns_in(pool), max(run["time"], 1e-6)
    bins = np.zeros((BINS, 3 + len(pool["sites"])))

    def cover(
        start: float, until: float, reserved: float, in_use: float, layers: list[float]
    ) -> None:
        first, last = (min(max(int(min(t, end) / end * BINS), 0), BINS - 1) for t in (start, until))
        rows = bins[first : last + 1]
        rows[:, 0] = np.maximum(rows[:, 0], reserved)
        rows[rows[:, 1] < in_use, 1 : 2 + len(layers)] = [in_use, *layers]

    for column, following in zip(columns, [*(c.start for c in columns[1:]), end], strict=True):
        for side, span in enumerate([(column.start, column.end), (column.end, following)]):
            *sites, unknown = (max(pair[side], 0) for pair in column.sites)
            rest = max(column.in_use[side] - unknown - sum(sites), 0)
            cover(*span, column.reserved[side], column.in_use[side], [*sites, rest])
    totals = {name: array("d", data) for name, data in pool["totals"].items()}
    for n, (start, last) in enumerate(zip(totals["start"], totals["end"], strict=True)):
        cover(start, last, totals["reserved_high"][n], totals["high"][n], [])
        cover(last, totals["hold_until"][n], totals["reserved"][n], totals["last"][n], [])
    # A spike one bin wide is too faint to see.
    in_use = np.pad(bins[:, 1], 1)
    for at in np.flatnonzero(
        in_use[1:-1] - np.maximum(in_use[:-2], in_use[2:]) > in_use.max() / 20
    ):
        beside = at + 1 if at + 1 < BINS else at - 1
        bins[beside] = [max(bins[at, 0], bins[beside, 0]), *bins[at, 1:]]
    return bins


def draw_timeline(ax: Axes, run: Part, pool: Part, moment: Part, moment_name: str) -> None:
    title = pool_name(pool)
    if not pool["has_history"]:
        return say_instead(ax, title, "This file has no history.")
    bins, scale = highest_in_bins(run, pool), time_axis(ax, run)
    unit, top = byte_axis(ax.yaxis, max(bins[:, :2].max(), 1024), "memory")
    bins = np.vstack([bins, bins[-1]]) / unit
    times = np.linspace(0, max(run["time"], 1e-6) * scale, BINS + 1)

    def area(levels: np.ndarray, colour: str) -> None:
        ax.fill_between(times, levels, step="post", color=colour, linewidth=0)

    keys: list[Artist] = []
    rest = {"key": None, "name": pool.get("rest", "other lines")}
    order, sites = [*pool["order"], -1], [*pool["sites"], rest]
    layers = bins[:, 2:][:, order]
    tops = layers.cumsum(axis=1)
    if pool["reserved"] is not None:
        area(bins[:, 0], LIGHT["cached"])
        line: dict[str, Any] = {"color": LIGHT["in-use"], "lw": 0.8, "zorder": 1}
        keys += ax.step(times, bins[:, 0], where="post", label="reserved", **line)
        keys.append(key(LIGHT["cached"], "cached"))
    if (bins[:, 1] > tops[:, -1] * 1.001).any():
        area(bins[:, 1], LIGHT["unknown"])
        keys.append(key(LIGHT["unknown"], "line not known" if pool["has_blocks"] else "in use"))
    held = {site["key"]: site["bytes"] for site in moment.get("sites", ())}
    for n in reversed(range(len(order))):
        if (site := sites[order[n]]) and layers[:, n].max() > bins[:, 1].max() / 1000:
            area(tops[:, n], colour := site_colour(pool, site["key"]))
            size = f"  {format_bytes(held[site['key']])}" if site["key"] in held else ""
            keys.append(key(colour, plain(str(site["name"]), 34) + size))
    if "missing" in moment:
        drawn = {site and site["key"] for site in pool["sites"]}
        for site in [site for site in moment.get("sites", ()) if site["key"] not in drawn][:3]:
            name = f"{plain(site['name'], 34)}  {format_bytes(site['bytes'])}"
            keys.append(key(LIGHT["unknown"], name))
    for time in pool["failed_at"]:
        failure = ax.axvline(time * scale, color=LIGHT["failure"], lw=1.5, label="out of memory")
        failure.set_clip_on(False)
    keys += [failure] if pool["failed_at"] else []
    _draw_marks(ax, run, scale)
    ax.set_ylim(0, top * 1.1)
    in_use = (
        "" if "in_use" not in moment else f": {format_bytes(moment['in_use'])} in use {moment_name}"
    )
    return finish(ax, title + in_use, keys)


def _draw_marks(ax: Axes, run: Part, scale: float) -> None:
    free_from = 0.0
    for mark in run["marks"]:
        if mark["time"] >= free_from:
            free_from, at = mark["time"] + run["time"] / MAX_MARKS, mark["time"] * scale
            ax.axvline(at, color=LIGHT["unknown"], lw=0.7, ls=":")
            place = ax.get_xaxis_transform()
            ax.text(
                at,
                1,
                f" {plain(mark['name'], 10)}",
                transform=place,
                va="top",
                size=TEXT_SIZE - 1.5,
                clip_on=True,
            )
