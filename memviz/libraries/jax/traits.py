"""What findings, replays and messages know of JAX."""

import re
from typing import Any

from memviz.model.arrays import Array, ArrayReader
from memviz.model.traits import FailedRequest, Library, Traits
from memviz.model.units import MOST_BYTES, MiB, parse_size


def read_error(message: str) -> FailedRequest | None:
    if not (message.startswith("RESOURCE_EXHAUSTED") and re.search("memory|allocat", message)):
        return None
    size = re.search(
        r"allocat\w+ (?:request for |buffer of size )?(\d[\d.]* ?(?:[KMGT]iB)?)", message
    )
    return FailedRequest(None, min(parse_size(size[1]), MOST_BYTES) if size else -1)


def name_of(device: Any) -> str:
    return f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else "host"


def _describe(array: Any) -> Array | None:
    """Its buffer's address is not asked for, since that could upset a donation of the buffer."""
    if array.is_deleted():
        return None
    devices = sorted(map(name_of, array.sharding.addressable_devices))
    nbytes = array.on_device_size_in_bytes()
    return Array("jax", devices[0], id(array), nbytes, nbytes, array.shape, str(array.dtype))


_POOL = Traits(
    slack_bytes=64 * MiB,
    has_every_request=False,
    flushes_before_failing=True,
    preallocation_fix="JAX takes 75% of the GPU at its start, and gives none back. To have it take "
    "only what it needs, start with XLA_PYTHON_CLIENT_PREALLOCATE=false",
    cap_call="XLA_PYTHON_CLIENT_MEM_FRACTION=0.95",
    how_to_get_events="JAX does not report each request, so {pool} can't be replayed.",
)

LIBRARY = Library(
    "jax",
    "jax",
    {"jax": _POOL},
    can_serve_others=False,
    read_error=read_error,
    array_reader=ArrayReader("jax._src.array", "ArrayImpl", _describe),
)
