"""One page for several runs: a job's ranks, or two runs that are compared."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from memviz.analysis.comparison import Comparison
from memviz.analysis.ranks import Ranks
from memviz.history.run_data import RunData
from memviz.model.progress import Progress
from memviz.views.report import MOST_MOMENTS, contents_of, in_groups, packed
from memviz.views.state.columns import columns_in
from memviz.views.state.dashboard import FILE_COLUMNS, DashboardState
from memviz.views.state.part import Part, table_part

# The more runs there are, the less of each the page holds.
FEWEST_COLUMNS, CURVE_POINTS, MOST_REPLAYED = 192, 120, 4

_Point = tuple[float, float]


class _Run(NamedTuple):
    label: str
    open: Callable[[], RunData]
    is_odd: bool


def page_of_ranks(
    ranks: Ranks, open_run: Callable[[str], RunData], capacity: int | None, progress: Progress
) -> Part:
    """Each row gets a link: the run that it leads to, and perhaps a pool and a line to select."""
    files = [process.file for process in ranks.processes]
    places = {ranks.labels[file]: n for n, file in enumerate(files)}
    odd = {
        o.message: {"run": files.index(o.file), "pool": o.pool, "device": o.device, "site": o.site}
        for o in ranks.outliers
    }
    odd_pools = {(link["run"], link["pool"], link["device"]): link for link in odd.values()}
    overview, *rest = map(table_part, ranks._tables())
    pools = [(places[row[0]], row[2], row[3]) for row in overview["rows"]]
    overview["links"] = [
        odd_pools.get(key) or dict(zip(("run", "pool", "device"), key, strict=True))
        for key in pools
    ]
    for table in rest:
        if table["kind"] == "Prose":
            table["links"] = [odd.get(note) for note in table["notes"]]
        else:
            headings = (row[0].partition(" in ") for row in table["rows"])
            table["links"] = [{"run": places[name], "finding": kind} for kind, _, name in headings]
    unlike = {outlier.file for outlier in ranks.outliers}
    runs = [
        _Run(ranks.labels[file], lambda file=file: open_run(file), file in unlike)  # type: ignore[misc]
        for file in files
    ]
    told = [link["run"] for table in rest for link in table["links"] if link]
    replayed = list(dict.fromkeys([*told, *range(len(runs))]))[:MOST_REPLAYED]
    return _page(overview["title"], [*rest, overview], runs, replayed, capacity, progress)


def page_of_two(
    comparison: Comparison, before: RunData, after: RunData, progress: Progress
) -> Part:
    tables = list(map(table_part, comparison._tables()))
    tables[-1]["links"] = [
        {"run": int(c.change_bytes > 0), "pool": c.pool, "device": c.device, "site": c.site}
        for c in comparison.sites[: len(tables[-1]["rows"])]
    ]
    runs = [
        _Run(f"before: {before.label}", lambda: before, False),
        _Run(f"after: {after.label}", lambda: after, True),
    ]
    return _page("two runs compared", tables, runs, [1, 0], None, progress)


def _page(
    title: str,
    tables: list[Part],
    runs: Sequence[_Run],
    replayed: list[int],
    capacity: int | None,
    progress: Progress,
) -> Part:
    """The page opens at the first `replayed` run, and unpacks each run only when it is chosen."""
    columns = max(min(2 * FILE_COLUMNS // len(runs), FILE_COLUMNS) // 2 * 2, FEWEST_COLUMNS)
    entries: list[Part] = []
    like = None
    for run in progress.over(runs, "drawing the runs"):
        dashboard = DashboardState(run.open(), like=like, columns=columns)
        dashboard.update()
        like, what_ifs = like or dashboard, int(len(entries) in replayed)
        contents = contents_of(dashboard, None, MOST_MOMENTS // len(runs) ** 2, what_ifs, capacity)
        curve = _curve(dashboard)
        entries.append({"label": run.label, "odd": run.is_odd, "data": packed(contents)} | curve)
    return {"title": title, "tables": tables, "runs": entries, "opens": replayed[0]}


def _curve(dashboard: DashboardState) -> Part:
    """Its largest pool's bytes in use, as [time, bytes] at the peak and the end of each stretch."""
    run, pool = dashboard.parts["run"], next(iter(dashboard.pools()), None)
    points = [
        [round(time, 6), int(nbytes)]
        for group in in_groups(_stretches(pool) if pool else [], CURVE_POINTS)
        for time, nbytes in (max((peak for peak, _ in group), key=lambda p: p[1]), group[-1][1])
    ]
    return {"curve": points, "time": run["time"], "timed": run["timed"]}


def _stretches(pool: Part) -> list[tuple[_Point, _Point]]:
    """The peak and the end of each column, and of the totals where the events were dropped."""
    totals = (array("d", pool["totals"][name]) for name in ("start", "high", "end", "last"))
    found = [((start, high), (end, last)) for start, high, end, last in zip(*totals, strict=True)]
    found += [((c.peak_time, c.in_use[0]), (c.end, c.in_use[1])) for c in columns_in(pool)]
    return sorted(found)
