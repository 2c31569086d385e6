"""A dashboard as one HTML file, which needs no network and no Python."""

import base64
import gzip
import hashlib
import html
import json
import math
from typing import TypeVar

from memviz.model.progress import Progress
from memviz.views.scripts import script, styles
from memviz.views.state.answers import replay
from memviz.views.state.columns import columns_in
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.inspection import keepers_part, stacks_part
from memviz.views.state.moment import stacks_in
from memviz.views.state.part import Part

T = TypeVar("T")

# A report has no kernel to ask for a moment, so it stores as many as a budget of events allows.
MOST_MOMENTS, FEWEST_MOMENTS, EVENTS_TO_SPEND = 240, 24, 6_000_000
MAX_WHAT_IFS = 8

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:;
 script-src 'sha256-{digest}'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{styles}</style>
</head>
<body class="mv-page">
<noscript>This memviz report needs JavaScript.</noscript>
<script id="data" type="application/octet-stream">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def report_of(dashboard: DashboardState, progress: Progress, capacity: int | None) -> bytes:
    """The dashboard must be final."""
    contents = contents_of(dashboard, progress, MOST_MOMENTS, MAX_WHAT_IFS, capacity)
    return html_of(contents["parts"]["run"]["status"], contents)


def contents_of(
    dashboard: DashboardState,
    progress: Progress | None,
    most_moments: int,
    what_ifs: int,
    capacity: int | None,
) -> Part:
    """Its parts, and the answers that a kernel would give."""
    over = progress.over if progress else lambda items, doing: items
    run, parts, pools = dashboard.run, dashboard.parts.copy(), dashboard.pools()
    with_blocks = [pool for pool in pools if pool["has_blocks"] and pool["has_history"]]
    count = max(EVENTS_TO_SPEND // dashboard.recall.events_for_a_moment, FEWEST_MOMENTS)
    # The largest pool gets most.
    wanted = [
        (pool["id"], when)
        for rank, pool in enumerate(with_blocks, 1)
        for when in _spread(pool, min(max(count // rank, FEWEST_MOMENTS // 2), most_moments))
    ]
    parts["moments"] = {k: v | {"stored": [*v["stored"]]} for k, v in parts["moments"].items()}
    for number, when in over(wanted, "collecting moments"):
        stored = parts["moments"][str(number)]["stored"]
        if all(moment["cursor"] != when["cursor"] for moment in stored):
            stored.append(dashboard.moment(number, when))
    moments = [m for each in parts["moments"].values() for m in each["stored"]]
    stacks = {finding["stack"] or 0 for finding in parts["findings"]["findings"]}
    stacks = stacks.union(*map(stacks_in, [*moments, *map(dashboard.latest, pools)]))
    return {
        "parts": parts,
        "whatifs": {
            str(pool["id"]): replay(run, pool["id"], capacity)
            for pool in over(pools[:what_ifs], "replaying")
        },
        "stacks": stacks_part(run, sorted(stacks)),
        **keepers_part(run.keepers()),
    }


def packed(contents: Part) -> str:
    data = json.dumps(contents, default=_as_text).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def html_of(title: str, contents: Part) -> bytes:
    code = script("report.js")
    return _PAGE.format(
        title=html.escape(f"memviz: {title}"),
        styles=styles(),
        data=packed(contents),
        script=code,
        digest=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    ).encode(errors="replace")


def in_groups(items: list[T], most: int) -> list[list[T]]:
    """Cuts a list into at most `most` runs of neighbours."""
    size = math.ceil(len(items) / most) or 1
    return [items[first : first + size] for first in range(0, len(items), size)]


def _spread(pool: Part, count: int) -> list[Part]:
    """The peak, the failures, and the highest moment in each of up to `count` stretches."""
    groups = in_groups(columns_in(pool), count) if count else []
    highest = (max(group, key=lambda column: column.in_use[0]) for group in groups)
    return [*pool["jumps"], *({"time": c.peak_time, "cursor": c.cursors[0]} for c in highest)]


def _as_text(data: bytes) -> dict[str, str]:
    return {"$bytes": base64.b64encode(data).decode()}
