"""Synced buffers: a lane for each, and how often each transition was made."""

from collections.abc import Callable

from memviz.analysis.buffers import summarize_buffer, wasted_uploads
from memviz.model.readings import BufferReading, Reading, Traffic
from memviz.model.sites import Site, shorten
from memviz.model.units import format_duration
from memviz.views.state.part import Part, intervals, seconds

MAX_LANES = 8


def heads_part(reading: Reading, site_of: Callable[[int], Site]) -> Part:
    """Those that ping-pong come before the most recently active."""
    ranked = sorted(reading.buffers, key=lambda b: (not wasted_uploads(b), -b.changed_ns))
    lanes = sorted(ranked[:MAX_LANES], key=lambda buffer: buffer.number)
    return {
        "lanes": [_lane(buffer, reading.start_ns, site_of) for buffer in lanes],
        "more_lanes": reading.buffer_count - len(lanes),
        "edges": _edges(reading.traffic),
    }


def _edges(traffic: Traffic) -> list[list[int]]:
    return [[before.value, after.value, count] for before, after, count in traffic.transitions]


def _lane(buffer: BufferReading, start_ns: int, site_of: Callable[[int], Site]) -> Part:
    summary, timeline = summarize_buffer(buffer), buffer.timeline
    last_move, tags = None, timeline.tags()
    if buffer.last_call is not None:
        site = shorten(site_of(buffer.last_stack).label)
        last_move = f"{buffer.last_call.name.lower()}() at {site}"
    return {
        "id": buffer.number,
        "name": buffer.name,
        "device": buffer.device,
        "size": buffer.nbytes,
        "head": summary.head,
        "closed": None if buffer.closed_ns is None else seconds(buffer.closed_ns, start_ns),
        "transitions": summary.transitions,
        "to_device": summary.copies_to_device,
        "to_host": summary.copies_to_host,
        "copied": summary.copied_bytes,
        "copy_time": format_duration(summary.copy_time_ns),
        "last_move": last_move,
        "ping_pong": wasted_uploads(buffer),
        "edges": _edges(buffer.traffic),
        "timeline": intervals(
            timeline, start_ns, range(len(tags)), head=timeline.last(0), tags=tags
        ),
    }
