"""The columns of a site series, as a part and back."""

from array import array
from typing import NamedTuple

from memviz.history._native import SiteSeries
from memviz.views.state.part import Part


class PlotColumn(NamedTuple):
    """Each pair is of its peak and of its end."""

    start: float
    end: float
    peak_time: float
    cursors: tuple[int, int]
    reserved: tuple[float, float]
    in_use: tuple[float, float]
    sites: list[tuple[float, float]]
    """The coloured ones, and then what no block explains."""


def columns_of(site_series: SiteSeries, slots: list[int], start_ns: int) -> Part:
    times, levels, heat, classes = site_series.read([*slots, 0], start_ns)
    return {"times": times, "levels": levels, "heat": heat, "classes": list(classes)}


def columns_in(pool: Part) -> list[PlotColumn]:
    times, levels = array("d", pool["columns"]["times"]), array("f", pool["columns"]["levels"])
    pairs = list(zip(levels[::2], levels[1::2], strict=True))
    width = len(pool["sites"]) + 3
    return [
        PlotColumn(start, end, peak, (int(at_peak), int(at_end)), row[0], row[1], row[2:])
        for n in range(len(times) // 5)
        for start, end, peak, at_peak, at_end in [times[5 * n : 5 * n + 5]]
        for row in [pairs[n * width : (n + 1) * width]]
    ]
