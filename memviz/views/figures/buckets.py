"""A pool's buckets."""

from matplotlib.axes import Axes

from memviz.views.figures.style import TEXT_SIZE, byte_axis, finish, key, pool_name, say_instead
from memviz.views.palette import LIGHT
from memviz.views.state.part import Part


def draw_buckets(ax: Axes, pool: Part, moment: Part, moment_name: str) -> None:
    title = f"Buckets of {pool_name(pool)} {moment_name}"
    rows = moment.get("buckets", None if "missing" in moment else pool["buckets"])
    if not rows:
        return say_instead(ax, title, moment.get("missing", "Nothing is allocated."))
    most = max(row["in_use"] + row["cached"] for row in rows)
    (unit, top), places = byte_axis(ax.xaxis, most, "held"), range(len(rows))
    in_use = [row["in_use"] / unit for row in rows]
    ax.barh(places, in_use, color=LIGHT["in-use"])
    bars = ax.barh(
        places, [row["cached"] / unit for row in rows], left=in_use, color=LIGHT["cached"]
    )
    rates = ["" if row["hit_rate"] == "–" else f"{row['hit_rate']} hits" for row in rows]
    ax.bar_label(bars, rates, padding=3, size=TEXT_SIZE - 1)
    ax.set_yticks(places, [row["label"] for row in rows])
    ax.set(xlim=(0, 1.18 * top), ylim=(max(len(rows), 4) - 0.4, -0.6))
    ax.set_ylabel("block size", size=TEXT_SIZE)
    return finish(ax, title, [key(LIGHT["in-use"], "in use"), key(LIGHT["cached"], "cached")])
