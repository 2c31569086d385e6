"""Which allocator a recorded pool was."""

import json
import operator
from contextlib import suppress
from dataclasses import replace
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
    """Between equal free blocks, PyTorch 2.13 and later pick the one in the older segment, and not
    the lower address. A snapshot has no version, so a setting that 2.13 added is the sign."""
    calls: tuple[tuple[int, str], ...] = ()
    """The time and the text of each change that the program made to PyTorch's settings. The model
    has those from before the first. Any replay of PyTorch's allocator makes the same calls."""
    no_split_pools: tuple[int, ...] = ()


def recorded_as(playback: Playback, pool: PoolReading, requests: Requests) -> Recorded:
    """The reading must have its buckets."""
    settings = _settings(pool)
    if "allocator" in settings:
        spec = settings["allocator"]
        return Recorded(built_in_model(spec) if isinstance(spec, str) else None, {}, False, True)
    if pool.traits.replay_model == "pytorch":
        return _pytorch(settings, requests)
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


def _pytorch(settings: dict[str, Any], requests: Requests) -> Recorded:
    with suppress(AttributeError, TypeError, ValueError):
        known = settings.get("first", settings) or {"expandable_segments": requests.has_pages}
        first = PyTorchSettings.from_snapshot(known)
        calls = tuple(
            (min(max(operator.index(at), 0), 2**62), str(text))
            for at, text in settings.get("calls", ())
        )
        if not calls:  # a change may still have been made where no watch saw it
            first, calls = _as_its_segments_show(first, requests)
        options = options_in(known.get("PYTORCH_CUDA_ALLOC_CONF", ""))
        return Recorded(
            built_in_model(f"pytorch:{first}".removesuffix(":")),
            {key: value for key, value in options.items() if key not in MODELLED},
            is_assumed=not settings,
            prefers_older="max_round_threshold" in settings,
            calls=calls,
            no_split_pools=tuple(map(operator.index, settings.get("no_split_pools", ()))),
        )
    return Recorded(built_in_model("pytorch"), {}, True)


def _as_its_segments_show(
    last: PyTorchSettings, requests: Requests
) -> tuple[PyTorchSettings, tuple[tuple[int, str], ...]]:
    """Works out when expandable_segments was on, from the kind of each new segment."""
    kinds = requests.steps.kinds_of_segment()
    others = str(replace(last, expandable_segments=False))
    calls = tuple((at, f"expandable_segments:{kind},{others}") for at, kind in kinds[1:])
    return replace(last, expandable_segments=kinds[0][1]) if kinds else last, calls


def _own_pool(playback: Playback, pool: PoolReading) -> str | None:
    """For a recording that does not name its pools' kinds."""
    if sizes := [row.size_bytes for row in pool.keyed_buckets or () if row.size_bytes]:
        if all(size.bit_count() == 1 or size % 2**24 == 0 for size in sizes):
            return "bucket:round"
        return "bucket" if any(size % 4096 for size in sizes) else "bucket:page"
    segments = next(p.segments for p in playback.read("layout").pools if p.number == pool.number)
    shared = [segment for segment in segments if segment.stream == SHARED_STREAM]
    return arena_spec(shared[0].size_bytes) if shared else None
