"""PyTorch's counters, as polls."""

from collections.abc import Mapping
from typing import Any

from memviz.capture.polling import Level, Poll
from memviz.capture.source import is_at_least
from memviz.model.readings import COUNTS, REQUESTED

Stats = Mapping[str, Any]

_IN_USE = ("in_use_bytes", "peak_in_use_bytes", "cached_bytes", "unattributed_bytes")


def _level(stat: Stats) -> Level:
    return Level(stat["current"], stat["peak"], stat["allocated"])


def native_poll(stats: Stats) -> Poll:
    allocations = stats["allocation"]["all"]
    counts = {
        "allocations": allocations["allocated"],
        "frees": allocations["freed"],
        "failures": stats["num_ooms"] + stats.get("num_oom_rejections", 0),
        "rejections": stats.get("num_oom_rejections", 0),
        "retries": stats["num_alloc_retries"],
    }
    if "num_device_alloc" in stats:
        counts["misses"] = stats["num_device_alloc"]
        counts["releases"] = stats["num_device_free"]
    names = ("requested_bytes", "allocated_bytes", "reserved_bytes")
    requested, in_use, reserved = (_level(stats[name]["all"]) for name in names)
    return Poll(requested, in_use, reserved, counts)


def async_poll(stats: Stats) -> Poll:
    """The cudaMallocAsync backend has only the driver's levels and their peaks."""
    used, reserved = (
        Level(stat["current"], max(stat["peak"], stat["current"]))
        for stat in (stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"])
    )
    return Poll(Level(0), used, reserved, {})


ASYNC_UNKNOWN = (*REQUESTED, *COUNTS, "retries")


def tells_pinned_use(version: str) -> bool:
    """Before 2.13, PyTorch's count of the pinned bytes in use misses most frees."""
    return is_at_least(version, 2, 13)


def pinned_poll(stats: Stats, tells_use: bool) -> Poll:
    """Its peaks are sums over buckets that need not have peaked together, so are not used."""
    held = stats.get("reserved_bytes") or stats["allocated_bytes"]
    reserved = Level(held["current"], None, held["allocated"])
    if not tells_use:
        return Poll(Level(0), Level(0), reserved, {})
    active, requests = stats["active_bytes"], stats["active_requests"]
    counts = {"allocations": requests["allocated"], "frees": requests["freed"]}
    counts["misses"] = stats["num_host_alloc"]
    return Poll(Level(0), Level(active["current"], None, active["allocated"]), reserved, counts)


def pinned_unknown(tells_use: bool) -> tuple[str, ...]:
    always = (*REQUESTED, "flushes", "failures", "retries")
    return always if tells_use else (*always, *_IN_USE, *COUNTS)
