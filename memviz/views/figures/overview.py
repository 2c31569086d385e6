"""Picks a pool and a moment, and draws one panel or all of them."""

from collections.abc import Callable
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memviz.views.figures.buckets import draw_buckets
from memviz.views.figures.heads import draw_heads
from memviz.views.figures.segments import draw_segments
from memviz.views.figures.style import NotebookFigure, plain, say_instead
from memviz.views.figures.timeline import draw_timeline
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.part import Part

WIDTH_INCHES = 9.0
_HEIGHTS = {"timeline": 3.0, "segments": 2.2, "buckets": 3.0, "heads": 2.0}


def overview(dashboard: DashboardState) -> NotebookFigure:
    """The run at the moment that the dashboard opens at, from the parts that it already has."""
    pool = next(iter(dashboard.pools()), None)
    moment, name = ({}, "") if pool is None else dashboard.first_moment(pool)
    return _figure(dashboard, ["timeline", "segments", "heads"], pool, moment, name)


def plot(
    dashboard: DashboardState, panel: str | None, ax: Axes | None, at: object, by: str | None
) -> Figure:
    if by not in (None, "role", "layer", "line"):
        raise ValueError(f'by must be "role", "layer" or "line", not {by!r}.')
    if panel not in (None, *_HEIGHTS):
        raise ValueError(f"panel must be one of {', '.join(_HEIGHTS)}, not {panel!r}.")
    if ax is not None and panel is None:
        raise ValueError(f"With ax, name the one panel to draw: {', '.join(_HEIGHTS)}.")
    pool = next(iter(dashboard.pools()), None)
    moment, name = ({}, "") if pool is None else dashboard.moment_at(pool, at)
    name = plain(name)
    if ax is None or panel is None:
        return _figure(dashboard, [panel] if panel else list(_HEIGHTS), pool, moment, name, by)
    _drawers(dashboard, pool, moment, name, by)[panel](ax)
    return cast(Figure, ax.figure)


def _drawers(
    dashboard: DashboardState, pool: Part | None, moment: Part, name: str, by: str | None
) -> dict[str, Callable[[Axes], None]]:
    run = dashboard.parts["run"]
    drawers: dict[str, Callable[[Axes], None]] = dict.fromkeys(
        _HEIGHTS, lambda ax: say_instead(ax, "memviz", "No pool has been used.")
    )
    if pool is not None:
        drawers["timeline"] = lambda ax: draw_timeline(ax, run, *_stacked(pool, moment, by), name)
        drawers["segments"] = lambda ax: draw_segments(ax, pool, moment, name)
        drawers["buckets"] = lambda ax: draw_buckets(ax, pool, moment, name)
    return drawers | {"heads": lambda ax: draw_heads(ax, run, dashboard.parts["heads"])}


def _stacked(pool: Part, moment: Part, by: str | None) -> tuple[Part, Part]:
    """Roles or layers take the place of the lines."""
    grouping = by or "role"
    if (stacking := (pool.get("stackings") or {}).get(grouping)) is None:
        if by in ("role", "layer"):
            raise ValueError(f"No {by} of {pool['name']} is known: that takes a watch of PyTorch.")
        return pool, moment
    bands = [band | {"name": band["key"]} for band in moment.get("bands", {}).get(grouping, ())]
    rest = "buffers and other tensors" if grouping == "role" else "other layers"
    return pool | stacking | {"rest": rest}, moment | {"sites": bands}


def _figure(
    dashboard: DashboardState,
    panels: list[str],
    pool: Part | None,
    moment: Part,
    name: str,
    by: str | None = None,
) -> NotebookFigure:
    lanes = len(dashboard.parts["heads"]["lanes"])
    heights = _HEIGHTS | {"heads": 1.1 + 0.5 * max(lanes, 1)}
    if len(panels) > 1:
        has = {"heads": lanes, "segments": moment.get("layout", {}).get("stretches")}
        has["buckets"] = pool and "missing" not in moment
        panels = [panel for panel in panels if has.get(panel, pool)] or ["timeline"]
        heights["timeline"] = heights["timeline"] if pool else 0.7
    ratios = [heights[panel] for panel in panels]
    figure = NotebookFigure(figsize=(WIDTH_INCHES, sum(ratios)), layout="constrained")
    drawers = _drawers(dashboard, pool, moment, name, by)
    axes = figure.subplots(len(panels), squeeze=False, height_ratios=ratios)[:, 0]
    for panel, ax in zip(panels, axes, strict=True):
        drawers[panel](ax)
    return figure
