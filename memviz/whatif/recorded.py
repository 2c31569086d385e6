"""Which allocator a recorded pool was."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from memviz.allocators.arena import arena_spec
from memviz.ledger.playback import Playback
from memviz.ledger.pytorch_settings import MODELLED, PyTorchSettings, options_in
from memviz.model.events import SHARED_STREAM
from memviz.model.readings import PoolReading
from memviz.whatif.models import Model, built_in_model
from memviz.whatif.requests import Requests


class Recorded(NamedTuple):
    model: Model | None
    """None where memviz has no model of it."""
    other_options: dict[str, str]
    """What else its `PYTORCH_CUDA_ALLOC_CONF` said."""
    is_assumed: bool
    """The file does not give its settings."""
    is_own: bool = False
    """It is a `memviz.Allocator`."""
    prefers_older: bool = False
    """Of two blocks that fit alike, PyTorch took the lower, and since 2.13 takes that in the older
    segment. A snapshot does not give its version, but has had a new setting since then."""


def recorded_as(playback: Playback, pool: PoolReading, requests: Requests) -> Recorded:
    """The reading must have its buckets."""
    settings = _settings(pool)
    if "allocator" in settings:
        spec = settings["allocator"]
        return Recorded(built_in_model(spec) if isinstance(spec, str) else None, {}, False, True)
    if pool.traits.replay_model == "pytorch":
        return _pytorch(settings or {"expandable_segments": requests.has_pages}, not settings)
    if pool.detail == "blocks":
        is_direct = "reserved_bytes" not in pool.unknown
        return Recorded(built_in_model("direct") if is_direct else None, {}, False)
    if pool.traits.replay_model:
        return Recorded(built_in_model(pool.traits.replay_model), {}, False)
    model = built_in_model(_own_pool(playback, pool) or "")
    return Recorded(model, {}, True, model is not None)


def _settings(pool: PoolReading) -> dict[str, Any]:
    with suppress(RecursionError, ValueError):
        if isinstance(settings := json.loads(pool.settings or "{}"), dict):
            return settings
    return {}


def _pytorch(settings: dict[str, Any], is_assumed: bool) -> Recorded:
    with suppress(AttributeError, TypeError, ValueError):
        spec = f"pytorch:{PyTorchSettings.from_snapshot(settings)}".removesuffix(":")
        options = options_in(settings.get("PYTORCH_CUDA_ALLOC_CONF", ""))
        others = {key: value for key, value in options.items() if key not in MODELLED}
        is_recent = "max_round_threshold" in settings
        return Recorded(built_in_model(spec), others, is_assumed, prefers_older=is_recent)
    return Recorded(built_in_model("pytorch"), {}, True)


def _own_pool(playback: Playback, pool: PoolReading) -> str | None:
    """For a recording that does not name its pools' kinds."""
    if sizes := [row.size_bytes for row in pool.keyed_buckets or () if row.size_bytes]:
        if all(size.bit_count() == 1 or size % 2**24 == 0 for size in sizes):
            return "bucket:round"
        return "bucket" if any(size % 4096 for size in sizes) else "bucket:page"
    segments = next(p.segments for p in playback.read("layout").pools if p.number == pool.number)
    shared = [segment for segment in segments if segment.stream == SHARED_STREAM]
    return arena_spec(shared[0].size_bytes) if shared else None
