"""The figure of a forecast: the peak against the size."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from memviz.model.labels import Role
from memviz.views.figures.style import TEXT_SIZE, NotebookFigure, byte_axis, finish, key, plain
from memviz.views.palette import LIGHT, ROLES
from memviz.whatif.scaling.forecast import SizeForecast
from memviz.whatif.scaling.job import ScaledJob

POINTS = 24
INK = LIGHT["text"]


def plot(forecast: SizeForecast, job: ScaledJob, ax: Axes | None) -> Figure:
    ax = ax or NotebookFigure(figsize=(9, 4), layout="constrained").subplots()
    capacity, largest = forecast.capacity_bytes, forecast.largest_size or 0
    asked = [run.size for run in forecast.runs] + [row.size for row in forecast.predictions]
    last = max(*asked, largest * 5 // 4 + 1)
    sizes = sorted({*np.linspace(job.sizes[0], last, POINTS).round().astype(int).tolist(), *asked})
    rows = [job.predict(size, capacity) for size in sizes]
    # With no capacity to make it flush, a pool's cache may dwarf all the rest.
    tallest = min(max(row.high_bytes for row in rows), 3 * rows[-1].peak_requested_bytes)
    unit, top = byte_axis(ax.yaxis, max(tallest, capacity or 0), "peak")

    def scaled(values: Sequence[int | None]) -> list[float]:
        return [(value or 0) / unit for value in values]

    roles = [role for role in ROLES if any(role.key in row.roles for row in rows)]
    bands = [scaled([row.roles.get(role.key) for row in rows]) for role in roles]
    ax.stackplot(sizes, *bands, colors=[ROLES[role] for role in roles], linewidth=0)
    low, high = scaled([row.low_bytes for row in rows]), scaled([row.high_bytes for row in rows])
    ax.fill_between(sizes, low, high, color=LIGHT["cached"], linewidth=0, zorder=0.5)
    reserved = scaled([row.peak_reserved_bytes for row in rows])
    keys: list[Artist] = [*ax.plot(sizes, reserved, color=INK, lw=1, label="reserved, predicted")]
    keys.append(key(LIGHT["cached"], "its range"))
    fitted = [run for run in forecast.runs if run.peak_reserved_bytes]
    peaks = scaled([run.peak_reserved_bytes for run in fitted])
    dots = {"color": INK, "ms": 4, "clip_on": False, "label": "reserved, measured"}
    keys += ax.plot([run.size for run in fitted], peaks, "o", **dots)  # type: ignore[arg-type]
    if capacity is not None:
        colour = LIGHT["failure"]
        keys.append(ax.axhline(capacity / unit, color=colour, lw=1, ls="--", label="capacity"))
    if largest:
        ax.axvline(largest, color=INK, lw=0.7, ls=":")
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        words = f"largest that fits: {largest:,}"
        ax.annotate(words, (largest, 1), (-4, -10), ha="right", size=TEXT_SIZE, **place)  # type: ignore[arg-type]
    about = ", estimated" * job.roles_are_estimates
    for role in reversed(roles):
        keys.append(key(ROLES[role], "requested" if roles == [Role.OTHER] else role.plural + about))
    ax.set(xlim=(0, last), ylim=(0, 1.08 * top))
    ax.set_xlabel("size", size=TEXT_SIZE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, plain(f"Predicted peak of {forecast.pool} on {forecast.device}"), keys)
    return cast(Figure, ax.figure)
