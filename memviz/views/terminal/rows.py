"""One row for each pool of each process, with all that the screen tells of it."""

import os
from dataclasses import dataclass

from memviz.analysis.breakdown import at_end
from memviz.analysis.devices import ceiling_of
from memviz.analysis.finding import Finding
from memviz.analysis.layers import NO_LAYER, LayerNames
from memviz.analysis.pools import PoolSummary
from memviz.findings.answers import summary_of
from memviz.history.run_data import FileData
from memviz.ledger.playback import Playback
from memviz.model.sites import shorten


@dataclass(frozen=True)
class Row:
    source: str
    """A pid, or a file's name."""
    rank: int | None
    title: str
    pool: PoolSummary
    room_bytes: int | None
    """Its cap, or else its GPU's capacity."""
    seconds: float
    intervals: list[tuple[float, float, int, int]]
    """The start, the end, and the most and the last in use of each."""
    layers: list[tuple[str, int]]
    lines: list[tuple[str, int]]
    findings: list[Finding]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.pool.name, self.pool.device


def rows_of(source: str, playback: Playback) -> list[Row]:
    """It leaves out the pools that hold next to nothing beside the others."""
    summary, reading = summary_of(FileData(playback, source)), playback.read("stacks", "timeline")
    origin, start = playback.origin, reading.start_ns
    words = origin["command"] if isinstance(origin.get("command"), list) else []
    title = " ".join(
        [os.path.basename(str(word)) for word in words[:1]] + list(map(str, words[1:]))
    )
    rows = []
    for told in summary.pools:
        place = told.name, told.device
        pool = next(each for each in reading.pools if (each.name, each.device) == place)
        gpu = next((gpu for gpu in reading.gpus if gpu.device == pool.device), None)
        room = gpu.capacity_bytes if gpu else ceiling_of(pool, reading)
        line, by_label = pool.timeline, at_end(pool).by_label()
        times = ([(ns - start) / 1e9 for ns in each] for each in (line.first_ns(), line.last_ns()))
        groups = LayerNames(reading.layers).groups(by_label) if any(by_label) else []
        sites = (site for site in summary.sites if (site.pool, site.device) == place)
        lines = [(shorten(site.site), site.in_use_bytes) for site in sites if site.in_use_bytes]
        rows.append(
            Row(
                source,
                origin["rank"] if type(origin.get("rank")) is int else None,
                title or source,
                told,
                told.limit_bytes or room,
                (reading.time_ns - start) / 1e9,
                list(zip(*times, line.high(0), line.last(0), strict=True)),
                [(node.name, node.bytes) for node in groups if node.name != NO_LAYER],
                sorted(lines, key=lambda pair: -pair[1]),
                [
                    f
                    for f in summary.findings
                    if f.device == told.device and f.pool in (None, told.name)
                ],
            )
        )
    most = max((row.pool.peak_reserved_bytes or 0 for row in rows), default=0)
    return [r for r in rows if r.findings or (r.pool.peak_reserved_bytes or most) * 1000 >= most]
