"""What `summary()` returns, for a watch or a recording."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from memviz.analysis.breakdown import Breakdown, at_peak, break_down
from memviz.analysis.buffers import BufferSummary, summarize_buffer
from memviz.analysis.devices import DeviceSummary, summarize_devices, why_unknown
from memviz.analysis.finding import Finding
from memviz.analysis.pools import PoolSummary, summarize_pool
from memviz.model.labels import layer_in
from memviz.model.readings import PoolReading, Reading
from memviz.model.site_totals import SiteSummary, summarize_sites, weight
from memviz.model.sites import Site, Stack, shorten
from memviz.model.tables import Passages, Table, Tabular, with_lists
from memviz.model.units import format_bytes, format_count, format_duration, format_hit_rate

MAX_ROWS_PRINTED = 10
MAX_CODE_PRINTED = 44
# A pool gets no row if it is below both of these, or below either and its use is unknown.
SLIGHT_BYTES, SLIGHT_SHARE = 2**20, 0.01


@dataclass(frozen=True, repr=False)
class Summary(Tabular):
    """Findings, pools, top sites and synced buffers. Peaks and counts are since the watch began."""

    duration_ns: int | None
    """None for a file that has no times."""
    pools: tuple[PoolSummary, ...]
    devices: tuple[DeviceSummary, ...]
    sites: tuple[SiteSummary, ...]
    buffers: tuple[BufferSummary, ...]
    """The most recently active buffers. There are `buffer_count` in all."""
    buffer_count: int
    cut_short: bool
    """The file ends before its run did, so these are the figures of an earlier moment."""
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    """Out-of-memory errors first, and then by the bytes at stake."""
    _peak: Breakdown | None = dataclasses.field(default=None, compare=False)
    """The largest pool's peak, if that pool has layers or its sites say little."""
    _sites_say_little: bool = dataclasses.field(default=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        data = dataclasses.asdict(dataclasses.replace(self, _peak=None), dict_factory=with_lists)
        del data["_peak"], data["_sites_say_little"]
        return data

    def _brief(self, sites: int) -> str:
        """The findings, the pools and only so many sites, for the end of a job's log."""
        tables = [self._pool_table(), *self._gpu_tables(), *self._holder_tables(sites)]
        return "\n\n".join(table.text() for table in [*told(self.findings), *tables])

    def _tables(self) -> list[Table]:
        tables = [self._pool_table(), *self._gpu_tables(), *self._holder_tables(MAX_ROWS_PRINTED)]
        if self._peak is not None and not self._peak._groups:
            tables += self._peak._finer_tables(f", at the peak of {self._peak.pool}", 6)
        if self.buffers:
            tables.append(self._buffer_table())
        return [*told(self.findings), *tables]

    def _holder_tables(self, most: int) -> list[Table]:
        sites, model = [self._site_table(most)] if self.sites else [], []
        if (peak := self._peak) is not None:
            when = f"at the peak of {peak.pool} on {peak.device}"
            model = peak._model_tables(f"By role, {when}", f"By layer, {when}", most)
        return [*model, *sites] if self._sites_say_little else [*sites, *model]

    def _pools_worth_a_row(self) -> list[PoolSummary]:
        def peak(pool: PoolSummary) -> int:
            return pool.peak_reserved_bytes or pool.peak_in_use_bytes or 0

        largest = max(map(peak, self.pools), default=0)
        named = {(finding.pool, finding.device) for finding in self.findings}

        def is_slight(pool: PoolSummary) -> bool:
            is_small, is_dwarfed = peak(pool) < SLIGHT_BYTES, peak(pool) < largest * SLIGHT_SHARE
            if pool.in_use_bytes is None:
                return is_small or is_dwarfed
            return is_small and is_dwarfed

        return [
            p for p in self.pools if p.failures or (p.name, p.device) in named or not is_slight(p)
        ]

    def _pool_table(self) -> Table:
        pools = self._pools_worth_a_row()
        sizes = (
            "in_use_bytes",
            "cached_bytes",
            "reserved_bytes",
            "peak_in_use_bytes",
            "peak_reserved_bytes",
        )
        rows = [
            [
                pool.name,
                pool.device,
                *map(pool.printed, sizes),
                format_count(pool.allocations),
                format_hit_rate(pool.hits, pool.misses),
            ]
            for pool in pools
        ]
        for total in self.devices:
            if sum(pool.device == total.device for pool in pools) > 1:
                in_use, reserved = total.in_use_bytes, total.reserved_bytes
                cached = None if reserved is None or in_use is None else reserved - in_use
                now = map(format_bytes, (in_use, cached, reserved))
                rows.append(["(total)", total.device, *now, "", "", "", ""])
        noted = [pool for pool in self.pools if pool in pools or pool.in_use_bytes is not None]
        notes = [f"{p.name} on {p.device}: {note}." for p in noted for note in p.notes]
        columns = ["pool", "device", ">in use", ">cached", ">reserved", ">peak in use"]
        return Table(
            f"Pools, over {format_duration(self.duration_ns)}" if self.duration_ns else "Pools",
            [*columns, ">peak reserved", ">allocations", ">hit rate"],
            rows,
            [*self.notes, *(notes if pools else [self._why_no_pools])],
        )

    @property
    def _why_no_pools(self) -> str:
        """A note may say that a pool was used where memviz could not see it."""
        return "memviz saw no pool in use." if self.notes else "No pool has been used."

    def _gpu_tables(self) -> list[Table]:
        gpus = [device for device in self.devices if device.capacity_bytes is not None]
        parts = ("reserved", "outside", "other_processes", "free", "capacity")
        rows = [
            [gpu.device, *(format_bytes(getattr(gpu, f"{part}_bytes")) for part in parts)]
            for gpu in gpus
        ]
        columns = ["device", ">pools", ">outside the pools", ">other processes", ">free"]
        notes = list(filter(None, map(why_unknown, gpus)))
        return [Table("GPUs", [*columns, ">capacity"], rows, notes)] * bool(gpus)

    def _site_table(self, most: int) -> Table:
        several_devices = len({pool.name for pool in self.pools}) < len(self.pools)
        # Other tools' files name the function, but hold no source.
        last_column = "code" if any(site.code for site in self.sites) else "function"
        rows = [
            [
                shorten(site.site),
                f"{site.pool} {site.device}" if several_devices else site.pool,
                format_bytes(site.in_use_bytes),
                format_bytes(site.at_peak_bytes),
                format_count(site.allocations),
                _clip(getattr(site, last_column) or ""),
            ]
            for site in self.sites[:most]
        ]
        columns = ["site", "pool", ">in use", ">at peak", ">allocations", last_column]
        return Table("Top sites", columns, rows, _more(most, len(self.sites), "sites"))

    def _buffer_table(self) -> Table:
        busiest = sorted(self.buffers, key=attrgetter("copied_bytes"), reverse=True)
        rows = [
            [
                buffer.name,
                buffer.device,
                format_bytes(buffer.size_bytes),
                "closed" if buffer.closed else buffer.head,
                format_count(buffer.transitions),
                format_count(buffer.copies_to_device),
                format_count(buffer.copies_to_host),
                format_bytes(buffer.copied_bytes),
                format_duration(buffer.copy_time_ns),
            ]
            for buffer in busiest[:MAX_ROWS_PRINTED]
        ]
        columns = ["buffer", "device", ">size", "head", ">transitions", ">to device", ">to host"]
        notes = _more(MAX_ROWS_PRINTED, self.buffer_count, "buffers")
        return Table("Synced memory", [*columns, ">copied", ">copy time"], rows, notes)


def told(findings: Sequence[Finding], title: str = "Findings") -> list[Table]:
    rows = [[f.kind.replace("_", " "), *f.message.split("\n")] for f in findings]
    return [Passages(title, (), rows)] if rows else []


def summarize(
    reading: Reading, stack_of: Callable[[int], Stack], findings: Sequence[Finding]
) -> Summary:
    stack_of = functools.cache(stack_of)

    def site_of(stack: int) -> Site:
        return stack_of(stack).site

    pools = sorted(reading.pools, key=lambda pool: -pool.counters.peak_reserved_bytes)
    sites = [site for pool in pools for site in summarize_sites(pool, site_of)]
    say_little, peak = bool(pools) and _sites_say_little(pools[0], sites), None
    if say_little or (pools and any(layer_in(row.label) for row in pools[0].labels)):
        held = at_peak(pools[0])
        peak = break_down(pools[0], held, "at its peak", stack_of, reading.layers, with_tree=False)
    return Summary(
        duration_ns=reading.time_ns - reading.start_ns if reading.remarks.timed else None,
        pools=tuple(summarize_pool(pool, site_of) for pool in pools),
        devices=tuple(summarize_devices(pools, reading.gpus)),
        sites=tuple(sorted(sites, key=weight, reverse=True)),
        buffers=tuple(map(summarize_buffer, reading.buffers)),
        buffer_count=reading.buffer_count,
        cut_short=reading.remarks.cut_short,
        notes=reading.remarks.notes,
        findings=tuple(findings),
        _peak=peak,
        _sites_say_little=say_little,
    )


def _sites_say_little(pool: PoolReading, sites: list[SiteSummary]) -> bool:
    """Under a framework, one line such as `trainer.train()` and the backward pass hold it all."""
    own = [site for site in sites if (site.pool, site.device) == (pool.name, pool.device)]
    lines = sorted(site.at_peak_bytes for site in own if not site.site.startswith("("))
    if not pool.traits.has_autograd and len(pool.stacks) < 4 * len(own):
        return False
    return sum(lines[:-1]) <= pool.counters.peak_in_use_bytes / 4


def _clip(code: str) -> str:
    return code if len(code) <= MAX_CODE_PRINTED else code[: MAX_CODE_PRINTED - 1] + "…"


def _more(shown: int, count: int, things: str) -> list[str]:
    return [f"Showing {shown} of {count:,} {things}."] * (count > shown)
