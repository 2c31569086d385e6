"""A pool's address map: its segments one after another, wrapped like lines of text."""

import itertools
from array import array
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from memviz.history.layout import State
from memviz.views.figures.style import (
    TEXT_SIZE,
    byte_axis,
    finish,
    key,
    plain,
    pool_name,
    say_instead,
    site_colour,
)
from memviz.views.palette import LIGHT
from memviz.views.state.address_map import PIECE_FIELDS
from memviz.views.state.part import Part

MOST_ROWS = 12
_FREE: dict[float, str] = {State.RELEASABLE: "releasable", State.PRIVATE: "kept for private pools"}
_STRANDED = {"hatch": "/////", "edgecolor": LIGHT["unknown"]}

_Box = list[tuple[float, float]]


def draw_segments(ax: Axes, pool: Part, moment: Part, moment_name: str) -> None:
    title, layout = f"Segments of {pool_name(pool)} {moment_name}", moment.get("layout")
    if not pool["has_blocks"] or not layout or not layout["stretches"]:
        nothing = (
            "Nothing is reserved." if pool["has_blocks"] else "This pool tells only its totals."
        )
        return say_instead(ax, title, moment.get("missing", nothing))
    stretches, data = layout["stretches"], array("d", layout["pieces"])
    pieces = (
        dict(zip(PIECE_FIELDS, data[n : n + len(PIECE_FIELDS)], strict=True))
        for n in range(0, len(data), len(PIECE_FIELDS))
    )
    total = sum(size for _, size, _, _ in stretches)
    row_bytes = total / min(max(len(stretches) // 5, len(data) // 800, 3), MOST_ROWS)
    unit, _ = byte_axis(ax.xaxis, row_bytes, "addresses")

    def boxes(start: float, end: float, height: float = 0.74) -> list[_Box]:
        rows = range(int(start // row_bytes), int(min(end, total * (1 - 1e-9)) // row_bytes) + 1)
        found = []
        for row in rows:
            left = max(start - row * row_bytes, 0) / unit
            right = min(end - row * row_bytes, row_bytes) / unit
            top, bottom = row - height / 2, row + height / 2
            found.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        return found

    free: defaultdict[str, list[_Box]] = defaultdict(list)
    live: defaultdict[tuple[str, str], list[_Box]] = defaultdict(list)
    at, ends = 0.0, []
    for _, _, segments, count in stretches:
        ends += boxes(at, at, 0.95) * bool(segments)
        for piece in itertools.islice(pieces, count):
            if not piece["blocks"] or piece["state"] == State.MIXED:
                name = _FREE.get(piece["state"], "stranded")
                free[name] += boxes(at, at + piece["size"])
            if piece["blocks"]:
                filled = piece["in_use"] if piece["state"] == State.MIXED else piece["size"]
                live[_owner(pool, moment, piece)] += boxes(at, at + max(filled, row_bytes / 500))
            at += piece["size"]

    keys = [key(colour, name) for colour, name in live]
    for name, found in free.items():
        style: dict[str, Any] = _STRANDED if name == "stranded" else {}
        colour = LIGHT["others" if name == _FREE[State.PRIVATE] else "cached"]
        ax.add_collection(PolyCollection(found, facecolor=colour, linewidth=0, **style))
        keys.append(key(colour, name, **style))
    for (colour, _), found in live.items():
        ax.add_collection(PolyCollection(found, facecolor=colour, linewidth=0))
    ax.add_collection(PolyCollection(ends, edgecolor=LIGHT["text"], linewidth=0.7))
    ax.set(xlim=(0, row_bytes / unit), ylim=(round(total / row_bytes) - 0.5, -0.5), yticks=[])
    note = "; a tick starts a segment" * bool(ends)
    ax.set_xlabel(f"{ax.get_xlabel()}, in rows that follow on{note}", size=TEXT_SIZE)
    ax.spines["left"].set_visible(False)
    return finish(ax, title, keys)


def _owner(pool: Part, moment: Part, piece: dict[str, float]) -> tuple[str, str]:
    """A colour, and its name in the legend."""
    if piece["state"] == State.PENDING:
        return LIGHT["unknown"], "waits for a stream"
    site: Part = moment["layout"]["sites"][int(piece["site"])]
    colour = site_colour(pool, site["key"])
    return colour, "other lines" if colour == LIGHT["in-use"] else plain(site["name"], 34)
