"""CuPy's pools and allocators, on every device, left in place."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from memviz.capture import notices
from memviz.capture._native import Layer, chain
from memviz.capture.imports import when_imported
from memviz.capture.patches import Patches
from memviz.capture.source import ReadLevel, SourceOptions
from memviz.libraries.cupy import _native
from memviz.libraries.cupy import pools as cupy_pools
from memviz.libraries.cupy._native import Tap
from memviz.libraries.cupy.pinned import PinnedPools
from memviz.libraries.cupy.plans import count_plans


class _Watching:
    def __init__(self) -> None:
        self.pools: list[object] = []
        self.endings = ExitStack()
        self.is_attached, self.has_taps, self.counts_plans = False, False, True


_watching: _Watching | None = None


def start(options: SourceOptions) -> None:
    global _watching
    _watching = _Watching()
    adjust(options)
    _watching.endings.callback(when_imported("cupy", _attach))


def adjust(options: SourceOptions) -> None:
    assert _watching is not None
    _watching.pools = [getattr(pool, "__self__", pool) for pool in options.cupy_pools]
    refresh("counters")


def _attach() -> None:
    watching, cupy, patches = _watching, sys.modules["cupy"], Patches()
    assert watching is not None
    if lacking := _native.why_unsafe_to_wrap(cupy.cuda.memory):
        notices.lacks("cupy", lacking, "memviz reads only the counters of its pools")
    else:
        _native.start(cupy.cuda.memory)
        watching.has_taps = True
        watching.endings.callback(_remove_taps)
        watching.endings.callback(patches.undo)
        for owner in (cupy.cuda, cupy.cuda.memory):
            patches.around(owner, "set_allocator", _on_set_allocator)
            patches.around(owner, "get_allocator", _on_get_allocator)
        patches.around(cupy.cuda.memory, "_set_thread_local_allocator", _on_using_allocator)
    try:
        pinned = [pool for pool in watching.pools if isinstance(pool, cupy.cuda.PinnedMemoryPool)]
        watching.endings.callback(PinnedPools(cupy, pinned).stop)
    except AttributeError as error:
        notices.lacks("cupy", error, "its pinned host memory is not shown")
    watching.is_attached = True
    refresh("counters")


def _on_get_allocator(original: Callable[[], Any]) -> Any:
    """Gives the user's own, as it would with no watch."""
    allocator = original()
    while isinstance(tap := getattr(allocator, "__self__", None), Tap):
        allocator = tap.below
    return allocator


def _on_set_allocator(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _keep_a_tap()


def _on_using_allocator(original: Callable[[Any], None], allocator: Any) -> None:
    if allocator is not None and not isinstance(getattr(allocator, "__self__", None), Layer):
        allocator = Tap(cupy_pools.find, allocator).malloc
    original(allocator)


def _keep_a_tap() -> Layer:
    """Under any of memviz's own pools that are installed, which record for themselves."""
    tap = next((layer for layer in chain() if isinstance(layer, Tap) and layer.active), None)
    if tap is None:
        tap = Tap(cupy_pools.find)
        tap.push(True)
    return tap


def _remove_taps() -> None:
    _native.stop()
    for layer in chain():
        if isinstance(layer, Tap):
            layer.remove()


def is_counting() -> bool:
    return _watching is not None


def refresh(need: ReadLevel) -> None:
    if (watching := _watching) is None or not watching.is_attached:
        return
    # A `set_allocator` that was imported by name before the watch gets past the patch.
    allocator = (
        _keep_a_tap().below if watching.has_taps else sys.modules["cupy"].cuda.get_allocator()
    )
    installed = getattr(allocator, "__self__", None)
    if _watching is None:  # another thread has just stopped the watch
        _remove_taps()
        return
    for pool in (sys.modules["cupy"].get_default_memory_pool(), installed, *watching.pools):
        cupy_pools.follow(pool)
    _native.settle_all(True)
    cupy_pools.look_again()
    try:
        if watching.counts_plans:
            count_plans()
    except AttributeError as error:
        watching.counts_plans = False
        notices.lacks("cupy", error, "what its FFT plans hold is not shown")


def stop() -> None:
    global _watching
    watching, _watching = _watching, None
    if watching is not None:
        watching.endings.close()
