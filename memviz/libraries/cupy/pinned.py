"""CuPy's pools of pinned host memory, all as one. Each block has a segment to itself."""

import gc
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from memviz.capture._native import EARLIER, current_stack
from memviz.capture.patches import Patches
from memviz.capture.recorder import RECORDER, Pool
from memviz.ledger._native import restate_as, scratch_ledger
from memviz.model.events import Outcome
from memviz.model.faults import report_fault
from memviz.model.readings import REQUESTED

_pool = Pool("cupy-pinned", library="cupy", shown_when_idle=False)
RECORDER.add_pool(_pool)

_request = threading.local()


class _Tap:
    """Only CuPy holds it, so it lives just as long as it is CuPy's pinned allocator."""

    def __init__(self, below: Callable[[int], Any]) -> None:
        self.below = below

    def __call__(self, size: int) -> Any:
        _request.size = size
        try:
            return self.below(size)
        finally:
            _request.size = None


class PinnedPools:
    def __init__(self, cupy: Any, pools: Iterable[Any]) -> None:
        self._module, self._patches = cupy.cuda.pinned_memory, Patches()
        self._ledger = _pool.ledger_on("host")
        self._segments: set[int] = set()
        self._tap: Callable[[], _Tap | None] = lambda: None
        self._set_allocator = self._module.set_pinned_memory_allocator
        default = cupy.get_default_pinned_memory_pool()
        self._load({id(pool): pool for pool in (default, *pools)}.values())
        around, pooled = self._patches.around, self._module.PooledPinnedMemory
        around(pooled, "__init__", self._on_block)
        around(pooled, "free", self._on_free)
        around(pooled, "__del__", self._on_free)
        around(self._module.PinnedMemory, "__del__", self._on_release)
        for owner in (cupy.cuda, self._module):
            around(owner, "set_pinned_memory_allocator", self._on_new_allocator)
        if _is_the_allocator(default):
            self._on_new_allocator(self._set_allocator, default.malloc)

    def stop(self) -> None:
        self._patches.undo()
        if (tap := self._tap()) is not None:
            self._set_allocator(tap.below)

    def _load(self, pools: Iterable[Any]) -> None:
        """A pool has its cache as a dict of lists, and its live blocks as a set or a dict."""
        state, now = scratch_ledger(), time.monotonic_ns()
        for held in gc.get_referents(*pools):
            items = [*held.values()] if isinstance(held, dict) else held
            for item in list(items) if isinstance(held, dict | set) else ():
                for memory in item if isinstance(item, list) else [item]:
                    if isinstance(memory, self._module.PinnedMemory):
                        self._segments.add(memory.ptr)
                        state.reserve(now, memory.ptr, memory.size, 0, 0)
                        if memory is item:
                            state.allocate(now, memory.ptr, memory.size, memory.size, 0, EARLIER, 0)
        if not state.counters["live_blocks"]:
            _pool.facts["host"] = {"unknown": ("flushes", "failures")}
        if restate_as(self._ledger, now, state) and state.counters["live_blocks"]:
            self._lose_requested()

    def _lose_requested(self) -> None:
        unknown = ("flushes", "failures", *REQUESTED)
        _pool.facts["host"] = {"unknown": unknown}

    def _on_new_allocator(self, original: Callable[..., None], allocator: Any = None) -> None:
        if allocator is not None:
            allocator = _Tap(allocator)
            self._tap = weakref.ref(allocator)
        original(allocator)

    def _on_block(self, original: Callable[..., None], block: Any, *args: Any) -> None:
        original(block, *args)
        try:
            stack, address, size = current_stack(), block.ptr, block.size
            requested = getattr(_request, "size", None)
            if requested is None:
                self._lose_requested()
            now, outcome = time.monotonic_ns(), Outcome.HIT
            if address not in self._segments:
                self._segments.add(address)
                self._ledger.reserve(now, address, size, 0, stack)
                outcome = Outcome.MISS
            requested = min(requested or size, size)
            block._serial = self._ledger.allocate(now, address, requested, size, 0, stack, outcome)
        except Exception as error:
            report_fault("recording pinned memory from CuPy", error)

    def _on_free(self, original: Callable[[Any], None], block: Any, time: Any = time) -> None:
        try:
            self._ledger.free(time.monotonic_ns(), block.ptr, getattr(block, "_serial", 0))
        finally:
            original(block)

    def _on_release(self, original: Callable[[Any], None], memory: Any, time: Any = time) -> None:
        try:
            if (address := getattr(memory, "ptr", 0)) in self._segments:
                self._segments.discard(address)
                self._ledger.release(time.monotonic_ns(), address)
        finally:
            original(memory)


def _is_the_allocator(pool: Any) -> bool:
    """CuPy has no call that tells. If it is, its `malloc` is held, but by no Python object."""
    bound = type(pool.malloc)
    methods = [held for held in gc.get_referrers(pool) if type(held) is bound]
    for method in methods:
        if method.__name__ == "malloc" and len(gc.get_referrers(method)) == 1:  # our list
            return True
    return False
