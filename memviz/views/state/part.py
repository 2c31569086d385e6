"""What the panels draw, as plain data. No part's size grows with the run.

Times are seconds since the run began. Columns of numbers are `bytes`, which a browser reads without
parsing.
"""

from array import array
from collections.abc import Sequence
from typing import Any

from memviz.model.readings import Timeline
from memviz.model.tables import Table

Part = dict[str, Any]


def seconds(time_ns: int, start_ns: int) -> float:
    return (time_ns - start_ns) / 1e9


def table_part(table: Table) -> Part:
    cells = list(map(list, table.rows))
    texts = {"title": table.title, "columns": list(table.columns), "notes": list(table.notes)}
    return {"kind": type(table).__name__, "rows": cells, **texts}


def intervals(
    timeline: Timeline, start_ns: int, rows: Sequence[int], **series: Sequence[float]
) -> dict[str, bytes]:
    """Some rows of a timeline, as doubles."""
    first, last = timeline.first_ns(), timeline.last_ns()
    columns = {name: [values[row] for row in rows] for name, values in series.items()}
    columns["start"] = [seconds(first[row], start_ns) for row in rows]
    columns["end"] = [seconds(last[row], start_ns) for row in rows]
    return {name: array("d", values).tobytes() for name, values in columns.items()}
