"""A snapshot's `allocator_settings`, with what memviz adds to them for replays."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from memviz.ledger._native import Sizes

PoolId = tuple[int, int]
Settings = Mapping[str, Any]


def no_split_ids(segments: Iterable[Mapping[str, Any]], settings: Settings | None) -> set[PoolId]:
    """Finds the private pools in which a block has all of a segment that others would split."""
    sizes = Sizes(settings)
    return {
        tuple(segment["segment_pool_id"])
        for segment in segments
        if any(segment.get("segment_pool_id") or ()) and not segment.get("is_expandable")
        for block in segment["blocks"][:1]
        if block["state"] != "inactive" and block["size"] == segment["total_size"]
        if sizes.would_split(block.get("requested_size", block["size"]), block["size"])
    }


def with_no_split(
    settings: Settings | None, ids: Iterable[PoolId], numbers: dict[PoolId, int]
) -> Settings | None:
    """Gives each of those pools a number, if it has none yet."""
    pools = [numbers.setdefault(pool_id, len(numbers) + 1) for pool_id in sorted(ids)]
    return {**settings, "no_split_pools": pools} if settings is not None and pools else settings


def settings_as_json(
    settings: Settings | None, first: Settings | None = None, calls: Iterable[tuple[int, str]] = ()
) -> str | None:
    """A watch adds the `first` settings that it saw, and the program's `calls` to change them."""
    if settings is None:
        return None
    known = {} if first is None else {"first": _plain(first), "calls": list(calls)}
    return json.dumps(_plain(settings) | known)


def _plain(settings: Settings) -> dict[str, Any]:
    def scalars(values: Settings) -> dict[str, Any]:
        return {key: v for key, v in values.items() if isinstance(v, str | int | float)}

    plain = scalars(settings)
    plain["roundup_power2_divisions"] = scalars(settings.get("roundup_power2_divisions", {}))
    if pools := settings.get("no_split_pools"):
        plain["no_split_pools"] = list(map(int, pools))
    return plain
