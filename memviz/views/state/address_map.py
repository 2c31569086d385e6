"""A pool's address map, with all that it needs to name each block."""

from array import array
from collections.abc import Callable

from memviz.history.layout import layout_of
from memviz.ledger.ledger_set import Place
from memviz.model.events import SHARED_STREAM
from memviz.model.readings import PoolReading
from memviz.model.sites import Site
from memviz.views.state.layers import LabelNames
from memviz.views.state.part import Part, seconds
from memviz.views.state.pool import site_entry

NO_SITE = -1
PIECE_FIELDS = (
    *("size", "state", "stream", "blocks", "in_use", "requested", "site", "made"),
    *("stack", "label", "address"),
)


def map_of(
    place: Place,
    pool: PoolReading,
    site_of: Callable[[int], Site],
    names: LabelNames,
    start_ns: int,
) -> Part:
    """Each piece has the `PIECE_FIELDS`. When it was made is negative if unknown. Its stream, site
    and label are places in the lists of those."""
    stretches, pieces = layout_of(place.ledger), array("d")
    streams: dict[int, int] = {}
    sites: dict[Site, int] = {}
    labels: dict[int, int] = {}
    for stretch in stretches:
        for p in stretch.pieces:
            site = sites.setdefault(site_of(p.stack), len(sites)) if p.blocks else NO_SITE
            made = seconds(p.time_ns, start_ns) if p.time_ns > start_ns else -1
            stream = streams.setdefault(p.stream, len(streams))
            pieces.extend((p.size_bytes, p.state, stream, p.blocks, p.in_use_bytes))
            pieces.extend((p.requested_bytes, site, made, p.stack))
            pieces.extend((labels.setdefault(p.label, len(labels)), p.address))
    return {
        "time": seconds(max(pool.counters.changed_ns, start_ns), start_ns),
        "in_use": pool.counters.in_use_bytes,
        "stretches": [[hex(s.address), s.size_bytes, s.segments, len(s.pieces)] for s in stretches],
        "pieces": pieces.tobytes(),
        "streams": list(map(_stream_name, streams)),
        "sites": list(map(site_entry, sites)),
        "labels": list(map(names.describe, labels)),
        "releasable": pool.releasable_bytes if pool.detail == "segments" else 0,
    }


def stacks_on(address_map: Part) -> set[int]:
    data = array("d", address_map["pieces"])
    return set(map(int, data[PIECE_FIELDS.index("stack") :: len(PIECE_FIELDS)]))


def _stream_name(stream: int) -> str:
    if stream == SHARED_STREAM:
        return "any stream"
    return f"stream {stream % 2**64:#x}" if stream else "default stream"
