"""What the live view draws, worked out from a reading. Its size does not grow with the run."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from memviz.analysis.buckets import Bucket, bucket_label, buckets_in, largest
from memviz.analysis.buffers import summarize_buffer
from memviz.analysis.devices import DeviceSummary, summarize_devices, why_unknown
from memviz.analysis.pools import summarize_pool
from memviz.core.readings import OPTIMIZER_STEP, BufferReading, PoolReading, Reading, Timeline
from memviz.core.sites import Site, shorten
from memviz.core.units import format_duration, format_hit_rate

MAX_POOLS = 16
MAX_BUCKETS = 10
MAX_LANES = 8
MAX_MARKS = 200

Frame = dict[str, Any]


def frame_of(reading: Reading, site_of: Callable[[int], Site], label: str | None) -> Frame:
    """Times are seconds since the watch began. Only figures that are final have a `label`."""
    start_ns = reading.start_ns
    shown = sorted(reading.pools, key=lambda pool: -pool.counters.peak_reserved_bytes)[:MAX_POOLS]
    lanes = sorted(reading.buffers, key=lambda buffer: -buffer.changed_ns)[:MAX_LANES]
    devices = summarize_devices(reading.pools, reading.gpus)
    marks = [mark for mark in reading.marks if mark.name != OPTIMIZER_STEP]
    steps = [_seconds(m.time_ns, start_ns) for m in reading.marks if m.name == OPTIMIZER_STEP]
    return {
        "running": label is None,
        "status": label or "live",
        "notes": list(reading.remarks.notes),
        "timed": reading.remarks.timed,
        "time": _seconds(reading.time_ns, start_ns),
        "pools": [
            _pool(pool, start_ns, site_of) for pool in sorted(shown, key=lambda pool: pool.number)
        ],
        "gpus": [_gpu(device) for device in devices if device.capacity_bytes is not None],
        "more_pools": len(reading.pools) - len(shown),
        "lanes": [
            _lane(buffer, start_ns, site_of) for buffer in sorted(lanes, key=lambda b: b.number)
        ],
        "more_lanes": reading.buffer_count - len(lanes),
        "marks": [
            {"time": _seconds(mark.time_ns, start_ns), "name": mark.name}
            for mark in marks[-MAX_MARKS:]
        ],
        "steps": array("f", steps).tobytes(),
    }


def _gpu(gpu: DeviceSummary) -> Frame:
    """The parts add up to the capacity."""
    assert gpu.capacity_bytes is not None
    assert gpu.free_bytes is not None
    in_use, reserved = gpu.in_use_bytes or 0, gpu.reserved_bytes or 0
    parts = {"other processes": gpu.other_processes_bytes, "free": gpu.free_bytes}
    if gpu.outside_bytes is None:
        parts = {"this process": gpu.process_bytes, **parts}
    else:
        pooled = (gpu.process_bytes or 0) - gpu.outside_bytes
        cached = min(max(reserved - in_use, 0), pooled)
        ours = {"in use": pooled - cached, "cached": cached, "outside the pools": gpu.outside_bytes}
        parts = {**ours, **parts}
    if None in parts.values():
        parts = {"all processes": gpu.capacity_bytes - gpu.free_bytes, "free": gpu.free_bytes}
    return {
        "device": gpu.device,
        "capacity": gpu.capacity_bytes,
        "parts": list(parts.items()),
        "note": why_unknown(gpu),
    }


def _seconds(time_ns: int, start_ns: int) -> float:
    return (time_ns - start_ns) / 1e9


def _columns(timeline: Timeline, start_ns: int, **series: Sequence[float]) -> dict[str, bytes]:
    """As 32-bit floats, which a browser reads without parsing and which are ample for pixels."""
    series["start"] = [_seconds(time_ns, start_ns) for time_ns in timeline.first_ns()]
    series["end"] = [_seconds(time_ns, start_ns) for time_ns in timeline.last_ns()]
    return {name: array("f", values).tobytes() for name, values in series.items()}


def _pool(pool: PoolReading, start_ns: int, site_of: Callable[[int], Site]) -> Frame:
    summary, timeline = summarize_pool(pool, site_of), pool.timeline
    return {
        "id": pool.number,
        "name": pool.name,
        "device": pool.device,
        "in_use": summary.in_use_bytes,
        "reserved": summary.reserved_bytes,
        "peak_in_use": summary.peak_in_use_bytes,
        "peak_reserved": summary.peak_reserved_bytes,
        "printed": {
            name: summary.printed(f"{name}_bytes")
            for name in ("in_use", "peak_in_use", "peak_reserved")
        },
        "polled": pool.polled,
        "allocations": summary.allocations,
        "failures": summary.failures,
        "hit_rate": format_hit_rate(summary.hits, summary.misses),
        "notes": [*summary.notes, *_sampling_notes(pool, start_ns)],
        "buckets": _buckets(pool),
        "timeline": _columns(
            timeline,
            start_ns,
            in_use_low=timeline.low(0),
            in_use_high=timeline.high(0),
            in_use=timeline.last(0),
            reserved_high=timeline.high(1),
            reserved=timeline.last(1),
            failed=timeline.tags(),
        ),
    }


def _sampling_notes(pool: PoolReading, start_ns: int) -> list[str]:
    if pool.detail == "counters":
        return ["the curve is from samples, and may miss brief peaks"]
    if pool.sampled_since_ns is None:
        return []
    since = _seconds(pool.sampled_since_ns, start_ns)
    return [f"from {since:.1f} s the curve is from samples, until a summary fills in brief peaks"]


def _buckets(pool: PoolReading) -> list[Frame]:
    """The rows add up to the pool's bytes in use and cached."""
    buckets = buckets_in(pool)
    if pool.detail == "counters" and not buckets:
        return []
    shown, rest = largest(buckets, MAX_BUCKETS if len(buckets) <= MAX_BUCKETS else MAX_BUCKETS - 1)
    rows = [_bucket_row(bucket_label(bucket, pool), [bucket]) for bucket in shown]
    if rest:
        rows.append(_bucket_row(f"{len(rest):,} more", rest))
    unknown = {"in_use_blocks": None, "cached_blocks": None, "hit_rate": "–"}
    if pending := pool.counters.pending_bytes:
        rows.append({"label": "pending", "in_use": 0, "cached": pending, **unknown})
    if "cached_bytes" in pool.unknown:
        rows = [row | {"cached_blocks": None} for row in rows]
    in_use = pool.counters.in_use_bytes - sum(row["in_use"] for row in rows)
    cached = pool.cached_bytes - sum(row["cached"] for row in rows)
    if (in_use > 0 or cached > 0) and not (pool.classes_lag and rows):
        sizes = {"in_use": max(in_use, 0), "cached": max(cached, 0)}
        rows.append({"label": "size unknown", **sizes, **unknown})
    return rows


def _bucket_row(label: str, buckets: Sequence[Bucket]) -> Frame:
    def total(field: str) -> int:
        return sum(getattr(bucket, field) or 0 for bucket in buckets)

    return {
        "label": label,
        "in_use": total("in_use_bytes"),
        "cached": total("cached_bytes"),
        "in_use_blocks": total("in_use_blocks"),
        "cached_blocks": total("cached_blocks"),
        "hit_rate": format_hit_rate(total("hits"), total("misses")),
    }


def _lane(buffer: BufferReading, start_ns: int, site_of: Callable[[int], Site]) -> Frame:
    summary, timeline = summarize_buffer(buffer), buffer.timeline
    last_move = None
    if buffer.last_call is not None:
        site = shorten(site_of(buffer.last_stack).label)
        last_move = f"{buffer.last_call.name.lower()}() at {site}"
    return {
        "name": buffer.name,
        "device": buffer.device,
        "size": buffer.nbytes,
        "head": summary.head,
        "closed": None if buffer.closed_ns is None else _seconds(buffer.closed_ns, start_ns),
        "transitions": summary.transitions,
        "to_device": summary.copies_to_device,
        "to_host": summary.copies_to_host,
        "copied": summary.copied_bytes,
        "copy_time": format_duration(summary.copy_time_ns),
        "last_move": last_move,
        "timeline": _columns(timeline, start_ns, head=timeline.last(0), tags=timeline.tags()),
    }
