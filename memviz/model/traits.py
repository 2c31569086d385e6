"""What is particular to each library and its pools, so that no other code goes by their names.

Each folder of `memviz/libraries` has a `traits.py` with one `LIBRARY`, and is found by that.
"""

import functools
import importlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memviz.model.arrays import ArrayReader, Describe
from memviz.model.culprits import KV_CACHE, Culprit, Lever
from memviz.model.units import MiB


@dataclass(frozen=True)
class Traits:
    """Describes a kind of pool. The defaults are those of memviz's own."""

    slack_bytes: int = MiB
    """Less waste than this is normal for it."""
    replay_model: str | None = None
    """The SPEC of the built-in allocator that works as it does."""
    can_be_replaced: bool = False
    """One of memviz's pools can be installed in its place."""
    has_autograd: bool = False
    holds_fft_plans: bool = False
    flushes_before_failing: bool = False
    rounds_to_powers_of_two: bool = False
    has_every_request: bool = True
    """If not, only blocks that were live at a sample are known, so it can't be replayed."""
    preallocation_fix: str | None = None
    """For a pool that takes its memory ahead of need, and never gives any back."""
    tells_limit: Literal["always", "to a watch", "only its own", "never"] = "always"
    release_call: str = "its release_cached()"
    cap_call: str | None = None
    reset_peak_call: str | None = None
    turn_off_call: str | None = None
    how_to_get_events: str = 'Only the totals of {pool} were kept. Watch with detail="full".'
    frameworks: Mapping[str, str] = field(default_factory=dict)
    """Each framework's name in fixes, and a pattern for `Case.passes_through` that detects it."""
    culprits: tuple[Culprit, ...] = (KV_CACHE,)
    levers: tuple[Lever, ...] = ()
    """If two save about as much, the earlier is advised first."""


class FailedRequest(NamedTuple):
    """What an error's message tells. A figure that it leaves out is -1."""

    device: str | None
    requested_bytes: int
    device_free_bytes: int = -1
    is_rounded: bool = False


@dataclass(frozen=True)
class Library:
    name: str
    """Also the name of its folder and of its main pool."""
    module: str
    pools: Mapping[str, Traits]
    """By regular expression. A pool gets the first that matches its whole name."""
    is_on_gpu: bool = True
    can_serve_others: bool = True
    """Another library may take its memory from this one's pool."""
    read_error: Callable[[str], FailedRequest | None] = lambda message: None
    array_reader: ArrayReader | None = None
    """For `holders()`."""
    sigterm_setter: str | None = None
    """The function with which it installs a C handler for SIGTERM in its workers."""


@functools.cache
def libraries() -> dict[str, Library]:
    """GPU libraries come first."""
    folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libraries")
    found: list[Library] = [
        importlib.import_module(f"memviz.libraries.{name}.traits").LIBRARY
        for name in sorted(os.listdir(folder))
        if os.path.exists(os.path.join(folder, name, "traits.py"))
    ]
    return {each.name: each for each in sorted(found, key=lambda each: not each.is_on_gpu)}


def library_named(name: str) -> Library | None:
    """Takes its own name, or its module's."""
    return next((each for each in libraries().values() if name in (each.name, each.module)), None)


def is_on_gpu(library: str) -> bool:
    return libraries()[library].is_on_gpu


@functools.lru_cache(maxsize=256)
def traits_of(pool: str) -> Traits:
    patterns = (item for library in libraries().values() for item in library.pools.items())
    return next((traits for pattern, traits in patterns if re.fullmatch(pattern, pool)), Traits())


def array_readers() -> dict[type, Describe]:
    """For each class of array that has been imported."""
    readers = filter(None, (library.array_reader for library in libraries().values()))
    return {kind: reader.describe for reader in readers if (kind := reader.find_class())}
