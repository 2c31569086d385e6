"""What a notebook saves of a live dashboard: a small picture, and its figures and findings as text.

It is drawn after each cell that changes a pool, so it does without matplotlib, which takes ten
times as long.
"""

import base64
import functools
import html
import importlib.util
import io
import time
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from memviz.model.tables import Passages, printable, untypeset
from memviz.model.units import format_bytes
from memviz.views.palette import LIGHT, SITES
from memviz.views.state.columns import columns_in
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.part import Part

# The widget's styles know its picture by this width.
WIDTH, HEIGHT = 901, 240
_LEFT, _RIGHT, _TOP, _FLOOR = 80, 600, 34, 215
# With no kernel, JupyterLab has only "model not found" in the widget's place.
_HIDE_THE_ERROR = (
    "<style>.jp-OutputArea-child:has(+ * + * .mv-still):not(:has(.memviz)){display:none}</style>"
)


def still_of(dashboard: DashboardState) -> list[Part]:
    """Two outputs, each with its `data` and `metadata`."""
    parts, pools = dashboard.all_parts(), dashboard.pools()
    run = parts["run"]
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(run["clock"]))
    title = f"memviz, as of {when}" if run["running"] else f"memviz: {run['status']}"
    lines = [f"{title}. The dashboard itself needs a running kernel.", *map(_figures, pools[:4])]
    rows = [[each["kind"], *each["lines"]] for each in parts["findings"]["findings"]]
    findings = [Passages("Findings", (), rows)] * bool(rows)
    page = "".join(f"<div>{html.escape(printable(line))}</div>" for line in lines)
    page += "".join(table.html() for table in findings)
    text = "\n".join([*map(printable, lines), *(table.text() for table in findings)])
    picture = base64.b64encode(_picture(run, pools[0] if pools else None)).decode()
    return [
        {
            "data": {"image/png": picture, "text/plain": "memviz's picture of the run"},
            "metadata": {"image/png": {"width": WIDTH}},
        },
        {
            "data": {
                "text/html": untypeset(f'{_HIDE_THE_ERROR}<div class="mv-still">{page}</div>'),
                "text/plain": text,
            },
            "metadata": {},
        },
    ]


def _figures(pool: Part) -> str:
    in_use, peak = pool["printed"]["in_use"], pool["printed"]["peak_in_use"]
    return f"{pool['name']} on {pool['device']}: {in_use} in use, and {peak} at the peak."


@functools.cache
def _font() -> Any:
    spec: Any = importlib.util.find_spec("matplotlib")
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 12)


def _picture(run: Part, pool: Part | None) -> bytes:
    image = Image.new("RGB", (WIDTH, HEIGHT if pool else _TOP), LIGHT["paper"])
    pen = ImageDraw.Draw(image)
    write = functools.partial(pen.text, font=_font(), fill=LIGHT["text"])
    write((4, 8), printable(_figures(pool)) if pool else "No pool has been used.")
    if pool is not None:
        _draw_timeline(pen, write, run, pool | ((pool.get("stackings") or {}).get("role") or {}))
    image.save(file := io.BytesIO(), "png", compress_level=3)
    return file.getvalue()


def _draw_timeline(pen: Any, write: Any, run: Part, pool: Part) -> None:
    columns, end = columns_in(pool), max(run["time"], 1e-6)
    most = max(pool["peak_reserved"] or 0, pool["peak_in_use"] or 0, 1024)

    # The wait before the first allocation is left out.
    begin = 0.98 * min((c.peak_time for c in columns if c.in_use[0]), default=0)

    def x(seconds: float) -> int:
        share = (seconds - begin) / max(end - begin, 1e-9)
        return _LEFT + int((_RIGHT - _LEFT - 2) * min(max(share, 0), 1))

    def fill(left: int, right: int, nbytes: float, colour: str) -> None:
        if nbytes > 0:
            top = _FLOOR - int((_FLOOR - _TOP) * min(nbytes / most, 1))
            pen.rectangle((left, top, max(right, left + 1), _FLOOR), colour)

    # Each column's end, and then each one's peak, so that no spike is painted over.
    ends = [*(column.start for column in columns[1:]), end]
    spans = [(c, 1, c.end, until) for c, until in zip(columns, ends, strict=False)]
    spans += [(c, 0, c.start, c.end) for c in sorted(columns, key=lambda c: c.in_use[0])]
    for column, side, start, until in spans:
        left, right = x(start), x(until)
        fill(left, right, column.reserved[side], LIGHT["cached"])
        fill(left, right, column.in_use[side], LIGHT["in-use"])
        top = sum(column.sites[n][side] for n in pool["order"])
        for n in reversed(pool["order"]):
            fill(left, right, top * (column.sites[n][side] > 0), SITES[n])
            top -= column.sites[n][side]
    for at in pool["failed_at"]:
        pen.rectangle((x(at), _TOP, x(at) + 1, _FLOOR), LIGHT["failure"])
    pen.line((_LEFT, _TOP, _LEFT, _FLOOR, _RIGHT, _FLOOR), LIGHT["unknown"])
    write((_LEFT - 6, _TOP), format_bytes(most), anchor="rm")
    write((_LEFT - 6, _FLOOR), "0 B", anchor="rm")
    write((_RIGHT, _FLOOR + 5), f"{end:,.1f} s" if run["timed"] else "the end", anchor="ra")
    write((_LEFT, _FLOOR + 5), f"{begin:,.1f} s" if run["timed"] else "")
    keys = [(SITES[n], site["name"]) for n, site in enumerate(pool["sites"]) if site]
    for row, (colour, name) in enumerate(
        [*keys, (LIGHT["in-use"], "the rest in use"), (LIGHT["cached"], "cached")]
    ):
        pen.rectangle((_RIGHT + 16, y := _TOP + 20 * row, _RIGHT + 26, y + 10), colour)
        name = printable(name)
        write((_RIGHT + 32, y + 5), name if len(name) <= 38 else f"…{name[-37:]}", anchor="lm")
