"""CuPy's default memory pool, on every device, left in place."""

import gc
import sys
from typing import Any

from memviz.core._ledger import PoolLedger
from memviz.core.recorder import RECORDER, Pool
from memviz.hooks.imports import ImportHook
from memviz.sources._cupy_mirror import Mirror
from memviz.sources._cupy_tap import Tap, mirrors

_pool = Pool("cupy", is_library=True)
RECORDER.add_pool(_pool)

_tap: Tap | None = None
_import_hook: ImportHook | None = None


def start() -> None:
    global _import_hook
    if sys.modules.get("cupy") is not None:
        _attach()
    else:
        _import_hook = ImportHook("cupy", _attach)


def _attach() -> None:
    global _tap
    tap = Tap(sys.modules["cupy"], _discover)
    tap.start()
    _tap = tap
    refresh()


def refresh() -> None:
    """Catches up with the pool's counters, for what no event showed."""
    tap = _tap
    if tap is not None:
        _discover()
        tap.refresh()


def stop() -> None:
    global _tap, _import_hook
    tap, import_hook = _tap, _import_hook
    _tap = _import_hook = None
    if import_hook is not None:
        import_hook.cancel()
    if tap is not None:
        tap.stop()


def _discover(in_use: int | None = None) -> None:
    """Mirrors the pool of each device that holds memory, and of the one now `in_use`."""
    cupy = sys.modules["cupy"]
    for index, pool in _device_pools(cupy).items():
        if index not in mirrors and (index == in_use or pool.total_bytes()):
            ledger = PoolLedger(RECORDER.history, has_segments=True)
            mirror = Mirror(ledger, pool, index, cupy.cuda.get_current_stream)
            _pool.ledgers[f"cuda:{index}"] = mirrors.setdefault(index, mirror).ledger


def _device_pools(cupy: Any) -> dict[int, Any]:
    """The default pool's public counters ask CUDA for the current device, which a background
    thread must not do, and tell of that device alone. Its per-device pools do neither."""
    for held in gc.get_referents(cupy.get_default_memory_pool()):
        if isinstance(held, dict):
            return dict(held)
        if isinstance(held, tuple):
            return dict(enumerate(held))
    return {}
