"""Lays the rows out as lines of a given width. Users' text never passes through markup."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from memviz.model.tables import printable
from memviz.model.units import format_bytes, format_duration
from memviz.views.palette import DARK, SITES
from memviz.views.terminal.rows import Row

MOST_POOLS, CHART_ROWS, LINES_PRINTED = 8, 4, 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def _fit(text: str, width: int) -> str:
    """A path loses its start, and keeps its line's number."""
    text = printable(text)
    if cell_len(text) > width:
        text = text[-width:]
        while text and cell_len(text) >= width:
            text = text[1:]
        text = f"…{text}"
    return text + " " * (width - cell_len(text))


def pool_lines(rows: Sequence[Row], chosen: Row | None, width: int) -> list[Text]:
    def line(first: str, rank: str, pool: str, *figures: str) -> str:
        sizes = "".join(f"{figure:>11}" for figure in figures)
        return f"{_fit(first, names)} {rank:>4} {_fit(pool, 15)}{sizes} "

    names = max(7, min(max(cell_len(row.source) for row in rows), width - 73))
    heading = line("PROCESS", "RANK", "POOL", "IN USE", "RESERVED", "PEAK")
    lines, bar = [Text(f"{heading}OF CAPACITY".ljust(width), "reverse")], width - len(heading) - 7
    for row in rows:
        pool, rank = row.pool, "" if row.rank is None else str(row.rank)
        figures = map(pool.printed, ("in_use_bytes", "reserved_bytes", "peak_in_use_bytes"))
        text = Text()
        text.append(
            line(row.source, rank, f"{pool.name} {pool.device}", *figures),
            "bold underline" if row is chosen else "",
        )
        if row.room_bytes and pool.reserved_bytes is not None:
            used, held = (
                min(round(bar * (nbytes or 0) / row.room_bytes), bar)
                for nbytes in (pool.in_use_bytes, pool.reserved_bytes)
            )
            text.append("█" * used, SITES[4])
            text.append("▒" * (held - used) + "·" * (bar - max(held, used)), "dim")
            text.append(f"{pool.reserved_bytes / row.room_bytes:5.0%}")
        lines.append(text.append(" !" * bool(row.findings), f"bold {DARK['failure']}"))
    return lines


def _chart(row: Row, width: int) -> list[Text]:
    """Each column has the most that was in use in its time, so no spike is lost."""
    count, start = width - 11, row.intervals[0][0] if row.intervals else 0
    levels, span = [0] * count, max(row.seconds - start, 1e-9)
    ends = [*(interval[0] for interval in row.intervals[1:]), row.seconds]
    for (first, last, high, level), until in zip(row.intervals, ends, strict=False):
        a, b, c = (
            min(max(int(count * (t - start) / span), 0), count - 1) for t in (first, last, until)
        )
        for column in range(a, max(b, c) + 1):
            levels[column] = max(levels[column], high if column <= b else level)
    most = max(*levels, 1)
    heights = [-(-8 * CHART_ROWS * level // most) for level in levels]
    over = format_duration(int(span * 1e9))
    lines = [Text(_fit(f"{row.title}: {row.pool.name} in use, over {over}", width), "bold")]
    for floor in reversed(range(0, 8 * CHART_ROWS, 8)):
        label = {0: "0 B", 8 * CHART_ROWS - 8: format_bytes(most)}.get(floor, "")
        blocks = "".join(_EIGHTHS[min(max(height - floor, 0), 8)] for height in heights)
        lines.append(Text(f"{label:>10} ").append(blocks, SITES[4]))
    return lines


def _tops(row: Row, width: int, count: int) -> list[Text]:
    lists = [pair for pair in (("Top layers", row.layers), ("Top lines", row.lines)) if pair[1]]
    each = min(width // max(len(lists), 1), 70)
    lines = [Text("".join(_fit(title, each) for title, _ in lists), "bold")]
    for n in range(min(count, max((len(found) for _, found in lists), default=0))):
        cells = (
            f"{_fit(found[n][0], each - 14)}{format_bytes(found[n][1]):>11}   " if found[n:] else ""
            for _, found in lists
        )
        lines.append(Text("".join(cell or " " * each for cell in cells)))
    return lines if lists else []


def finding_lines(row: Row, width: int, *, in_full: bool) -> list[Text]:
    lines = []
    for finding in row.findings:
        first, *rest = map(printable, finding.message.split("\n"))
        kind = finding.kind.replace("_", " ")
        for n, part in enumerate(textwrap.wrap(f"{kind}: {first}", width)):
            lines.append(Text(part))
            lines[-1].stylize(f"bold {DARK['failure']}", 0, len(kind) * (n == 0))
        for line in rest if in_full else ():
            lines += map(
                Text, textwrap.wrap(line, width, initial_indent="  ", subsequent_indent="  ")
            )
    return lines or [Text("No findings.", "dim")]


def overview(rows: Sequence[Row], chosen: Row, width: int, height: int) -> list[Text]:
    """The list of pools scrolls to keep the chosen one in view."""
    most, at = max(MOST_POOLS, height - 15), rows.index(chosen)
    first = min(max(at - most // 2, 0), max(len(rows) - most, 0))
    lines = [*pool_lines(rows[first : first + most], chosen, width), *_chart(chosen, width)]
    findings = finding_lines(chosen, width, in_full=False)[:4]
    room = max(height - len(lines) - len(findings) - 1, 2)
    return [*lines, *_tops(chosen, width, room), *findings][:height]


def printed_once(rows: Sequence[Row], width: int) -> list[Text]:
    """The details are of the fullest pool, and the findings of all."""
    fullest = max(rows, key=lambda row: row.pool.peak_in_use_bytes or 0)
    lines = [*pool_lines(rows, None, width), Text(), *_chart(fullest, width), Text()]
    lines += _tops(fullest, width, LINES_PRINTED)
    for row in (row for row in rows if row.findings):
        lines += [Text(), Text(printable(f"Findings of {row.source}"))]
        lines += finding_lines(row, width, in_full=True)
    return lines
