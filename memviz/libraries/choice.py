"""Makes sense of what `watch()` is asked to watch."""

import sys
from typing import NamedTuple

from memviz.allocators.allocator import Allocator
from memviz.devices.default import can_import, gpu_is_present
from memviz.model.traits import libraries, library_named


class WatchTargets(NamedTuple):
    libraries: tuple[str, ...]
    cupy_pools: tuple[object, ...]


def choose(asked: tuple[object, ...]) -> WatchTargets:
    names = [_checked(thing) for thing in asked if isinstance(thing, str)]
    pools = tuple(filter(_is_from_cupy, asked))
    for thing in asked:
        if not (isinstance(thing, str | Allocator) or _is_from_cupy(thing)):
            raise _cannot_watch(thing)
    if not names:
        of_gpu = [library for library in libraries().values() if library.is_on_gpu]
        on_gpu = gpu_is_present() and any(can_import(library.module) for library in of_gpu)
        names = [library.name for library in of_gpu] if on_gpu else list(libraries())
    return WatchTargets(tuple(dict.fromkeys([*names, *["cupy"] * bool(pools)])), pools)


def _checked(name: str) -> str:
    if (library := library_named(name)) is None:
        raise _cannot_watch(name)
    if not can_import(library.module):
        raise ValueError(f'Can\'t watch "{name}": it is not installed.')
    return library.name


def _is_from_cupy(thing: object) -> bool:
    """A pool, or a function that could be CuPy's allocator."""
    if (cupy := sys.modules.get("cupy")) is None:
        return False
    pools = cupy.cuda.MemoryPool, cupy.cuda.MemoryAsyncPool, cupy.cuda.PinnedMemoryPool
    makers = cupy.cuda.PythonFunctionAllocator, cupy.cuda.CFunctionAllocator
    return isinstance(thing, pools + makers) or (callable(thing) and not isinstance(thing, type))


def _cannot_watch(thing: object) -> ValueError:
    names = ", ".join(f'"{name}"' for name in libraries())
    return ValueError(
        f"Can't watch {thing!r:.80}. Name any of {names}, or give a CuPy pool or allocator "
        "function; memviz's own allocators are always watched."
    )
