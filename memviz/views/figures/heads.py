"""A lane for each synced buffer."""

from array import array

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from memviz.model.events import Head
from memviz.views.figures.style import finish, key, plain, say_instead, time_axis
from memviz.views.palette import LIGHT
from memviz.views.state.part import Part

# Each head's colour, its name, and how far down in the lane it is.
_TRACKS = {
    Head.HEAD_AT_GPU: (LIGHT["gpu"], "at GPU", -0.27),
    Head.SYNCED: (LIGHT["synced"], "synced", -0.09),
    Head.HEAD_AT_CPU: (LIGHT["cpu"], "at CPU", 0.09),
}
# A timeline's tag for each way, its marker, and its place.
_COPIES = ((32, "^", "copy to device", -0.36), (16, "v", "copy to host", 0.36))


def draw_heads(ax: Axes, run: Part, heads: Part) -> None:
    if not (lanes := heads["lanes"]):
        return say_instead(ax, "Head states", "No synced buffer has been used.")
    scale = time_axis(ax, run)
    least = ax.get_xlim()[1] / 800
    for row, lane in enumerate(lanes):
        data = {name: array("d", column) for name, column in lane["timeline"].items()}
        starts, ends = ([time * scale for time in data[name]] for name in ("start", "end"))
        last = run["time"] if lane["closed"] is None else lane["closed"]
        intervals = list(
            zip(starts, ends, [*starts[1:], last * scale], data["head"], data["tags"], strict=False)
        )
        for head, (colour, _, down) in _TRACKS.items():
            held = [(end, until - end) for _, end, until, now, _ in intervals if now == head.value]
            entered = [
                (a, max(b - a, least)) for a, b, *_, t in intervals if int(t) >> head.value & 1
            ]
            ax.broken_barh(held + entered, (row + down, 0.18), color=colour, linewidth=0)
        for tag, marker, _, down in _COPIES:
            times = [start for start, *_, tags in intervals if int(tags) & tag]
            colour = LIGHT["failure" if lane["ping_pong"] else "in-use"]
            ax.plot(times, [row + down] * len(times), marker, color=colour, ms=3, clip_on=False)
    names = [plain(lane["name"], 20) + "\n(ping-pong)" * bool(lane["ping_pong"]) for lane in lanes]
    ax.set_yticks(range(len(lanes)), names)
    ax.set_ylim(len(lanes) - 0.5, -0.5)
    keys: list[Artist] = [key(colour, name) for colour, name, _ in _TRACKS.values()]
    keys += [
        Line2D([], [], ls="", marker=marker, ms=4, color=LIGHT["in-use"], label=name)
        for _, marker, name, _ in _COPIES
    ]
    return finish(ax, "Head states", keys)
