"""The summaries of a job's processes, side by side."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from memviz.analysis.finding import Finding, listed
from memviz.analysis.pools import PoolSummary
from memviz.analysis.summary import Summary
from memviz.model.tables import Passages, Prose, Table, Tabular
from memviz.model.units import MiB, counted, format_bytes, format_count

# A rank is unlike the rest if its peak is this far from the median, and by this share of it.
LEAST_GAP_BYTES, LEAST_GAP_SHARE = MiB, 0.25
LEAST_RANKS = 3
MAX_ROWS_PRINTED = 64
MAX_NAMED = 8


@dataclass(frozen=True)
class Process:
    """One process of a job. A field is None if its file does not give it."""

    file: str
    rank: int | None
    rank_count: int | None
    host: str | None
    pid: int | None
    summary: Summary


@dataclass(frozen=True)
class Outlier:
    file: str
    rank: int | None
    pool: str
    device: str
    peak_in_use_bytes: int
    median_bytes: int
    message: str
    site: str | None
    """The line that differs most."""


@dataclass(frozen=True, repr=False)
class Ranks(Tabular):
    processes: tuple[Process, ...]
    labels: dict[str, str]
    """For each file, what to call its process."""
    outliers: tuple[Outlier, ...]
    notes: tuple[str, ...]
    missing: tuple[str, ...]
    """The ranks that have no recording."""

    def to_dict(self) -> dict[str, Any]:
        """`pools` and `findings` are as in one file's summary, each with its file and rank."""
        own = [({"file": p.file, "rank": p.rank}, p.summary.to_dict()) for p in self.processes]
        data: dict[str, Any] = {
            key: [where | entry for where, summary in own for entry in summary[key]]
            for key in ("pools", "findings")
        }
        data["processes"] = [
            where | {"host": process.host, "pid": process.pid, "summary": summary}
            for process, (where, summary) in zip(self.processes, own, strict=True)
        ]
        return data | {"outliers": list(map(asdict, self.outliers)), "notes": list(self.notes)}

    def _tables(self) -> list[Table]:
        unlike = [outlier.message for outlier in self.outliers[:MAX_NAMED]]
        if len(self.outliers) > MAX_NAMED:
            unlike.append(f"Showing {MAX_NAMED} of {len(self.outliers):,}. --json has all.")
        tables = [self._side_by_side(), *[Prose("Unlike the rest", (), (), unlike)] * bool(unlike)]
        return tables + self._findings()

    def _side_by_side(self) -> Table:
        odd = {(outlier.file, outlier.pool, outlier.device) for outlier in self.outliers}
        ratios = {
            (process.file, pool.name, pool.device): f"{(pool.peak_in_use_bytes or 0) / median:.2f}"
            for peers, median in _peers(self.processes)
            for process, pool in peers
            if median
        }
        rows, urgent = [], []
        for process in self.processes:
            name = [self.labels[process.file], process.host or ""]
            for pool in _used_pools(process):
                key = (process.file, pool.name, pool.device)
                found = (f for f in process.summary.findings if f.pool in (pool.name, None))
                kinds = (f.kind.replace("_", " ") for f in found if f.device == pool.device)
                remarks = [*["unlike the rest"] * (key in odd), *dict.fromkeys(kinds)]
                remarks += ["cut short"] * process.summary.cut_short
                fields = ("in_use_bytes", "peak_reserved_bytes", "peak_in_use_bytes")
                figures = [*map(pool.printed, fields), ratios.get(key, "")]
                figures.append(format_count(pool.failures))
                rows.append([*name, pool.name, pool.device, *figures, ", ".join(remarks)])
                urgent.append((key in odd, bool(remarks)))
            if not _used_pools(process):
                rows.append([*name, *[""] * 7, "used no pool"])
                urgent.append((False, False))
        notes = list(self.notes)
        if len(rows) > MAX_ROWS_PRINTED:
            order = sorted(range(len(rows)), key=urgent.__getitem__, reverse=True)
            notes.insert(0, f"Showing {MAX_ROWS_PRINTED} of {len(rows):,} rows. --json has all.")
            rows = [rows[index] for index in sorted(order[:MAX_ROWS_PRINTED])]
        columns = ["process", "host", "pool", "device", ">in use", ">peak reserved", ">peak in use"]
        title = f"{len(self.processes):,} process{'es' * (len(self.processes) > 1)}"
        return Table(title, [*columns, ">of median", ">failures", "remarks"], rows, notes)

    def _findings(self) -> list[Table]:
        """A finding that several ranks share is shown once, for the rank with most at stake."""
        alike: defaultdict[object, list[tuple[Finding, str]]] = defaultdict(list)
        for process in self.processes:
            for f in process.summary.findings:
                alike[f.kind, f.site, f.pool].append((f, self.labels[process.file]))
        groups = [sorted(group, key=lambda pair: -pair[0].bytes) for group in alike.values()]
        rows = []
        for (finding, label), *others in sorted(groups, key=lambda group: -group[0][0].bytes):
            also = list(dict.fromkeys(other for _, other in others if other != label))
            lines = finding.message.split("\n") + [f"Also in {_some(also)}."] * bool(also)
            rows.append([f"{finding.kind.replace('_', ' ')} in {label}", *lines])
        return [Passages("Findings", (), rows)] if rows else []


def side_by_side(processes: Sequence[Process], notes: Sequence[str] = ()) -> Ranks:
    ordered = sorted(processes, key=lambda p: (p.rank is None, p.rank, len(p.file), p.file))
    labels = _labels(ordered)
    ranks = {process.rank for process in ordered if process.rank is not None}
    # Bounded, since a damaged file may claim any rank.
    counts = [p.rank_count or 0 for p in ordered if p.rank is not None]
    looked_at = range(min(max([0, *ranks, *counts]), len(ranks) + 10_000))
    if missing := [f"rank {rank}" for rank in looked_at if rank not in ranks]:
        notes = [*notes, f"There is no recording of {_some(missing)}."]
    return Ranks(
        tuple(ordered), labels, tuple(_outliers(ordered, labels)), tuple(notes), tuple(missing)
    )


def _labels(processes: Sequence[Process]) -> dict[str, str]:
    """By rank where that tells them apart."""
    files_of: defaultdict[int | None, list[str]] = defaultdict(list)
    for process in processes:
        files_of[process.rank].append(process.file)
    return {
        file: file if rank is None or len(files) > 1 else f"rank {rank}"
        for rank, files in files_of.items()
        for file in files
    }


def _used_pools(process: Process) -> list[PoolSummary]:
    return [
        p for p in process.summary.pools if p.peak_reserved_bytes or p.allocations or p.failures
    ]


def _peers(processes: Sequence[Process]) -> Iterator[tuple[list[tuple[Process, PoolSummary]], int]]:
    """For each pool name, the processes that have it and their median peak. A rank counts with
    its fullest device. If there are ranks, processes with no rank are left out."""
    fullest: defaultdict[str, dict[object, tuple[Process, PoolSummary]]] = defaultdict(dict)
    has_ranks = any(process.rank is not None for process in processes)
    pairs = [(p, pool) for p in processes for pool in _used_pools(p) if pool.peak_in_use_bytes]
    for process, pool in sorted(pairs, key=lambda pair: pair[1].peak_in_use_bytes or 0):
        if process.rank is not None or not has_ranks:
            fullest[pool.name][process.rank if has_ranks else process.file] = process, pool
    for peers in fullest.values():
        if len(peers) > 1:
            peaks = [pool.peak_in_use_bytes or 0 for _, pool in peers.values()]
            yield list(peers.values()), round(statistics.median(peaks))


def _outliers(processes: Sequence[Process], labels: dict[str, str]) -> list[Outlier]:
    outliers = []
    for peers, median in _peers(processes):
        typical = min(peers, key=lambda pair: abs((pair[1].peak_in_use_bytes or 0) - median))
        for process, pool in peers if len(peers) >= LEAST_RANKS else ():
            peak = pool.peak_in_use_bytes or 0
            if abs(peak - median) < max(LEAST_GAP_BYTES, LEAST_GAP_SHARE * median):
                continue
            message = (
                f"In {labels[process.file]}, {pool.name} peaked at {format_bytes(peak)} in use, "
                f"against a median of {format_bytes(median)}."
            )
            if more := _held_more((process, pool), typical, 1 if peak > median else -1):
                way = "More" if peak > median else "Less"
                message += f" {way} than in {labels[typical[0].file]} was held by: {listed(more)}."
            where = process.file, process.rank, pool.name, pool.device
            outliers.append(Outlier(*where, peak, median, message, more[0][0] if more else None))
    return sorted(outliers, key=lambda o: -abs(o.peak_in_use_bytes - o.median_bytes))


def _held_more(
    one: tuple[Process, PoolSummary], other: tuple[Process, PoolSummary], sign: int
) -> list[tuple[str, int]]:
    gaps: Counter[str] = Counter()
    for (process, pool), weight in ((one, sign), (other, -sign)):
        for site in process.summary.sites:
            if (site.pool, site.device) == (pool.name, pool.device):
                gaps[site.site] += weight * site.at_peak_bytes
    return (+gaps).most_common()


def _some(names: Sequence[str]) -> str:
    more = f" and {counted(len(names) - MAX_NAMED, 'other')}" * (len(names) > MAX_NAMED)
    return ", ".join(names[:MAX_NAMED]) + more
