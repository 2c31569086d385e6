"""Makes sense of what `watch()` is asked to watch."""

import sys
from typing import NamedTuple

from memviz.allocators.allocator import Allocator
from memviz.capture.recorder import ALIASES, LIBRARIES
from memviz.devices.default import gpu_is_present, is_installed

GPU_LIBRARIES = tuple(name for name in LIBRARIES if name != "numpy")

_MODULES = {"pytorch": "torch"}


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
        on_gpu = gpu_is_present() and any(map(_is_installed, GPU_LIBRARIES))
        names = list(GPU_LIBRARIES if on_gpu else LIBRARIES)
    return WatchTargets(tuple(dict.fromkeys([*names, *["cupy"] * bool(pools)])), pools)


def _checked(name: str) -> str:
    library = ALIASES.get(name, name)
    if library not in LIBRARIES:
        raise _cannot_watch(name)
    if not _is_installed(library):
        raise ValueError(f'Can\'t watch "{name}": it is not installed.')
    return library


def _is_installed(library: str) -> bool:
    return is_installed(_MODULES.get(library, library))


def _is_from_cupy(thing: object) -> bool:
    """A pool, or a function that could be CuPy's allocator."""
    if (cupy := sys.modules.get("cupy")) is None:
        return False
    pools = cupy.cuda.MemoryPool, cupy.cuda.MemoryAsyncPool, cupy.cuda.PinnedMemoryPool
    makers = cupy.cuda.PythonFunctionAllocator, cupy.cuda.CFunctionAllocator
    return isinstance(thing, pools + makers) or (callable(thing) and not isinstance(thing, type))


def _cannot_watch(thing: object) -> ValueError:
    names = ", ".join(f'"{name}"' for name in LIBRARIES)
    return ValueError(
        f"Can't watch {thing!r:.80}. Name any of {names}, or give a CuPy pool or allocator "
        "function; memviz's own allocators are always watched."
    )
