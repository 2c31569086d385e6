"""What the figures have in common."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MultipleLocator, StrMethodFormatter

from memviz.capture.own_arrays import own_arrays
from memviz.model.sites import UNATTRIBUTED_SITE
from memviz.model.tables import printable
from memviz.views.palette import LIGHT, SITES
from memviz.views.state.part import Part

TEXT_SIZE = 8.5


class NotebookFigure(Figure):
    """It shows in a notebook without pyplot, whose state is the user's."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        with own_arrays(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()

    def as_html(self, drawn_as: str) -> str:
        """An image to go under the table that has the same figures."""
        return (
            f'<img alt="The table above, as {drawn_as}" '
            'style="width:900px;max-width:100%;margin:.5em 0" '
            f'src="data:image/png;base64,{base64.b64encode(self._repr_png_()).decode()}">'
        )


def plain(text: str, most: int = 60) -> str:
    """A user's text, which matplotlib must not take for mathematics."""
    text = printable(text)
    text = text if len(text) <= most else f"…{text[1 - most :]}"
    return text.replace("$", r"\$")


def site_colour(pool: Part, key: str | None) -> str:
    keys = [site and site["key"] for site in pool["sites"]]
    if key is not None and key in keys:
        return SITES[keys.index(key)]
    return LIGHT["unknown" if key == UNATTRIBUTED_SITE.label else "in-use"]


class _Scale(StrMethodFormatter):
    """Axes that share an axis share its formatter, and so draw in the unit of the first."""

    def __init__(self, unit: float, name: str) -> None:
        super().__init__("{x:,.10g}")
        self.unit, self.name, self.most = unit, name, 0.0


def _scale(axis: Any, most: float, unit: float, name: str) -> _Scale:
    if not isinstance(scale := axis.get_major_formatter(), _Scale):
        axis.set_major_formatter(scale := _Scale(unit, name))
    scale.most = max(scale.most, most / scale.unit)
    return scale


def byte_axis(axis: Any, most: float, name: str) -> tuple[float, float]:
    """Sets ticks at powers of two. Returns the unit in bytes, and `most` in that unit."""
    power = min(max(int(math.log(max(most, 2) / 2, 1024)), 0), 4)
    scale = _scale(axis, max(most, 6), 1024**power, ("B", "KiB", "MiB", "GiB", "TiB")[power])
    axis.set_major_locator(MultipleLocator(2 ** math.ceil(math.log2(scale.most / 6))))
    axis.set_label_text(f"{name}, {scale.name}", size=TEXT_SIZE)
    return scale.unit, scale.most


def time_axis(ax: Axes, run: Part) -> float:
    """Sets up the x axis. Returns the factor from seconds to the axis's unit."""
    unit, label = (1e-3, "time, ms") if run["time"] < 0.1 else (1.0, "time, s")
    if not run["timed"]:
        unit, label = 1e-3, "events"
    scale = _scale(ax.xaxis, max(run["time"], 1e-6), unit, label)
    ax.set_xlim(0, scale.most)
    ax.set_xlabel(scale.name, size=TEXT_SIZE)
    return 1 / scale.unit


def pool_name(pool: Part) -> str:
    return plain(f"{pool['name']} on {pool['device']}")


def key(colour: str, label: str, **more: Any) -> Patch:
    return Patch(facecolor=colour, label=label, linewidth=0, **more)


def finish(ax: Axes, title: str, keys: Sequence[Artist] = ()) -> None:
    """The legend goes to the right."""
    ax.set_title(title, loc="left", size=10)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=TEXT_SIZE)
    if keys:
        # Given outright, since a label that starts with an underscore would be left out.
        labels = [f" {artist.get_label()}" for artist in keys]
        options: dict[str, Any] = {"frameon": False, "fontsize": TEXT_SIZE, "handlelength": 1}
        ax.legend(keys, labels, loc="upper left", bbox_to_anchor=(1, 1.03), **options)


def say_instead(ax: Axes, title: str, text: str) -> None:
    ax.set_title(title, loc="left", size=10)
    ax.text(0, 0.8, text, size=TEXT_SIZE, va="top", wrap=True, transform=ax.transAxes)
    ax.set_axis_off()
