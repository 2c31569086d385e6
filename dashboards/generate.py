"""Writes the Grafana dashboards beside this file: `python dashboards/generate.py`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from panels import bars, board, figure, lines, selector

PROCESS = ("job_id", "host", "rank")
WHO = "rank {{rank}} {{host}} {{job_id}}"
# A killed process leaves its last values in a Pushgateway or a textfile.
UNLESS_STALE = "unless on (host, pod, pid) (time() - memviz_published_timestamp_seconds > 180)"


class Metrics:
    """Queries for what a dashboard's variables select."""

    def __init__(self, *labels: str) -> None:
        self.labels = (*PROCESS, *labels)

    def series(self, name: str) -> str:
        lacks: tuple[str, ...] = ()
        if name.startswith(("device_", "outside_")):
            lacks = ("pool",)
        elif name.startswith(("synced_", "info", "faults_", "metrics_")):
            lacks = ("pool", "device")
        return f"memviz_{name}{{{selector([each for each in self.labels if each not in lacks])}}}"

    def now(self, name: str) -> str:
        return f"({self.series(name)} {UNLESS_STALE})"

    def rate(self, name: str) -> str:
        return f"rate({self.series(name)}[$__rate_interval])"

    def increase(self, name: str, over: str = "$__range") -> str:
        return f"increase({self.series(name)}[{over}])"

    def fullness(self) -> str:
        return f"{self.now('recent_peak_in_use_bytes')} / {self.series('ceiling_bytes')}"

    def growth(self) -> str:
        """Of the floor, in bytes an hour."""
        return f"deriv({self.series('recent_floor_in_use_bytes')}[30m]) * 3600"

    def forced_flushes(self) -> str:
        """PyTorch's counters have them as retries."""
        return f"({self.rate('retries_total')} or {self.rate('forced_flushes_total')})"


FULLNESS = "The recent peak in use, as a share of the most that the pool could reserve."
GROWTH = "How fast the least in use has risen over half an hour. A steady rise is a leak."
STRANDED = "Cached beside live blocks, so that no flush gives it back."


def fleet() -> Any:
    m = Metrics("device")
    in_use, reserved = m.now("device_in_use_bytes"), m.now("device_reserved_bytes")
    by_process = "by (job_id, host, rank, pool)"
    named = f"{WHO} {{{{pool}}}}"
    gpu = "(UUID, GPU_I_ID)"  # the second is that of a MIG instance
    driver = f"max by {gpu} (DCGM_FI_DEV_FB_USED) * 1024 * 1024"  # each pod on it has a series
    live = f"sum by {gpu} ({in_use})"
    panels = [
        figure("Processes", "Those that report now.", "none", f"count({m.now('info')})"),
        figure("In use", "In live blocks.", "bytes", f"sum({in_use})"),
        figure("Reserved", "Held by the pools, in use or cached.", "bytes", f"sum({reserved})"),
        figure("Stranded", STRANDED, "bytes", f"sum({m.now('stranded_bytes')})"),
        figure("Fullest pool", FULLNESS, "percentunit", f"max({m.fullness()})", warn_from=0.9),
        figure(
            "Failures",
            "Requests that ran out of memory, in the time shown.",
            "none",
            f"round(sum({m.increase('failures_total')}))",
            warn_from=1,
        ),
        bars(
            "Closest to running out",
            FULLNESS,
            "percentunit",
            {named: f"sort_desc(topk(10, max {by_process} ({m.fullness()})))"},
            warn_from=0.9,
            most=1,
        ),
        bars(
            "Fastest growing, an hour",
            GROWTH,
            "bytes",
            {named: f"sort_desc(topk(10, max {by_process} ({m.growth()} {UNLESS_STALE})))"},
        ),
        lines(
            "In use, by job",
            "A process with no job id counts under no name.",
            "bytes",
            {"{{job_id}}": f"sum by (job_id) ({in_use})"},
            stacked=True,
        ),
        lines(
            "Reserved but idle, by job",
            "What the pools hold beyond their recent peak in use. Other jobs can't have it.",
            "bytes",
            {
                "{{job_id}}": f"sum by (job_id) (clamp_min({m.now('reserved_bytes')} - "
                f"{m.series('recent_peak_in_use_bytes')}, 0))"
            },
            stacked=True,
        ),
        lines(
            "What dcgm-exporter calls used, and what is live",
            "For the GPUs that memviz is on, joined by UUID. It needs dcgm-exporter.",
            "bytes",
            {
                "used, says the driver": f"sum({driver} and on {gpu} {live})",
                "of that, in use": f"sum({live} and on {gpu} DCGM_FI_DEV_FB_USED)",
            },
        ),
        lines(
            "Forced flushes, by job",
            "Each empties a cache and stalls the GPU, for want of room.",
            "cps",
            {"{{job_id}}": f"sum by (job_id) {m.forced_flushes()}"},
        ),
    ]
    return board("memviz-fleet", "memviz: fleet", "Which jobs need a look.", m.labels, panels)


def job() -> Any:
    m = Metrics("pool", "device")
    by_rank, named = "by (job_id, host, rank, pool)", f"{WHO} {{{{pool}}}}"
    peak = f"max {by_rank} ({m.now('recent_peak_in_use_bytes')})"
    median = f"quantile by (job_id, pool) (0.5, {peak})"
    of_median = f"{peak} / on (job_id, pool) group_left () ({median} > 0)"

    def each_rank(title: str, about: str, unit: str, query: str, total: str = "max") -> Any:
        return lines(title, about, unit, {named: f"{total} {by_rank} ({query})"})

    panels = [
        bars(
            "Peak in use, against the median rank",
            "Ranks that do the same work are all at 100%. The highest are first.",
            "percentunit",
            {named: f"sort_desc(topk(16, {of_median}))"},
            warn_from=1.25,
        ),
        lines(
            "Highest, median and lowest rank",
            "The recent peak in use. The three lie together while the ranks are alike.",
            "bytes",
            {
                "highest {{job_id}} {{pool}}": f"max by (job_id, pool) ({peak})",
                "median {{job_id}} {{pool}}": f"quantile by (job_id, pool) (0.5, {peak})",
                "lowest {{job_id}} {{pool}}": f"min by (job_id, pool) ({peak})",
            },
        ),
        lines("Peak in use", "It has the spikes between scrapes.", "bytes", {named: peak}),
        each_rank(
            "Floor",
            "The least in use lately. A leak shows here first.",
            "bytes",
            m.now("recent_floor_in_use_bytes"),
        ),
        each_rank("Share of the ceiling", FULLNESS, "percentunit", m.fullness()),
        each_rank("Reserved", "What each pool holds.", "bytes", m.now("reserved_bytes")),
        each_rank("Stranded", STRANDED, "bytes", m.now("stranded_bytes")),
        each_rank(
            "Driver calls",
            "They should stop once the job has warmed up.",
            "cps",
            m.rate("driver_calls_total"),
            "sum",
        ),
        each_rank("Forced flushes", "For want of room.", "cps", m.forced_flushes(), "sum"),
        each_rank(
            "Failures",
            "Requests that ran out of memory, since each process began.",
            "none",
            m.now("failures_total"),
            "sum",
        ),
    ]
    return board("memviz-job", "memviz: job", "A job's ranks side by side.", m.labels, panels)


def process() -> Any:
    m = Metrics("pid", "pool", "device")

    def total(name: str) -> str:
        return f"sum({m.now(name)})"

    def by_pool(name: str) -> str:
        return f"sum by (pool, device) ({m.now(name)})"

    def rates(**names: str) -> dict[str, str]:
        return {legend: f"sum({m.rate(name)})" for legend, name in names.items()}

    def by_bucket(name: str) -> dict[str, str]:
        query = f"sum by (bucket) ({m.now(name)})"
        # A legend can't format a number, so each power of two is given its name here.
        for exponent in range(10, 40):
            size = f"{2 ** (exponent % 10)} {'KMG'[exponent // 10 - 1]}iB"
            query = f'label_replace({query}, "bucket", "{size}", "bucket", "{2**exponent}")'
        return {"up to {{bucket}}": query}

    in_pool = "{{pool}} {{device}}"
    stranded = f"sum({m.now('stranded_bytes')})"
    sizes = f"sum by (le) ({m.rate('allocation_size_bytes_bucket')})"
    panels = [
        lines(
            "Where the memory is",
            "The sum of what is selected, so pick one process. Outside is what the driver charges "
            "to it beyond its pools.",
            "bytes",
            {
                "in use": total("in_use_bytes"),
                "stranded": stranded,
                "otherwise cached": f"{total('cached_bytes')} - ({stranded} or vector(0))",
                "outside": total("outside_bytes"),
            },
            stacked=True,
        ),
        lines(
            "In use, by role",
            "What PyTorch's blocks were for at each scrape.",
            "bytes",
            {"{{role}}": f"sum by (role) ({m.now('role_bytes')})"},
            stacked=True,
        ),
        lines(
            "Peak, floor and ceiling",
            "The job fails when the peak meets the ceiling.",
            "bytes",
            {
                f"{in_pool} ceiling": by_pool("ceiling_bytes"),
                f"{in_pool} peak": by_pool("recent_peak_in_use_bytes"),
                f"{in_pool} floor": by_pool("recent_floor_in_use_bytes"),
            },
        ),
        lines(
            "In use, by bucket",
            "Blocks of more than half the size, up to all of it.",
            "bytes",
            by_bucket("bucket_in_use_bytes"),
            stacked=True,
        ),
        lines(
            "Cached, by bucket",
            "A request can use only a cached block that is large enough.",
            "bytes",
            by_bucket("bucket_cached_bytes"),
            stacked=True,
        ),
        lines(
            "Top lines",
            "It needs --metrics-sites.",
            "bytes",
            {"{{site}}": f"sum by (site) ({m.now('site_in_use_bytes')})"},
            stacked=True,
        ),
        lines(
            "Requests, and the largest free block",
            "The sizes are estimated from a histogram.",
            "bytes",
            {
                "largest free block": f"max({m.now('largest_free_bytes')})",
                "99% of requests are under": f"histogram_quantile(0.99, {sizes})",
                "half are under": f"histogram_quantile(0.5, {sizes})",
            },
        ),
        lines(
            "Allocations",
            "A miss goes to the driver.",
            "cps",
            rates(allocations="allocations_total", frees="frees_total", misses="misses_total"),
        ),
        lines(
            "Synced buffers, by head state",
            "Of memviz.SyncedMemory.",
            "none",
            {"{{head}}": f"sum by (head) ({m.now('synced_buffers')})"},
            stacked=True,
        ),
        lines(
            "Changes of head state",
            "Many from HEAD_AT_GPU to HEAD_AT_CPU mean ping-pong.",
            "cps",
            {"{{from}} to {{to}}": f"sum by (from, to) ({m.rate('synced_transitions_total')})"},
        ),
        lines(
            "Synced copies",
            "Bytes between the host and the device.",
            "binBps",
            {"{{direction}}": f"sum by (direction) ({m.rate('synced_copied_bytes_total')})"},
        ),
        lines(
            "Share of the time",
            "What copies take, and what memviz takes to read these metrics.",
            "percentunit",
            rates(copies="synced_copy_seconds_total", memviz="metrics_cpu_seconds_total"),
        ),
        lines(
            "What memviz missed",
            "While these are 0, its figures are whole.",
            "none",
            {
                "faults": total("faults_total"),
                "lost events": total("lost_events_total"),
                "gaps": total("gaps_total"),
            },
        ),
    ]
    about = "One process's pools, buckets and head states."
    return board("memviz-process", "memviz: process", about, m.labels, panels)


def files() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {
        f"{make.__name__}.json": encoder.encode(make()) + "\n" for make in (fleet, job, process)
    }


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
