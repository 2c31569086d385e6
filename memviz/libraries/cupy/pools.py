"""Which of CuPy's pools and allocators there are, and a mirror of each on each device."""

import gc
import sys
import time
import weakref
from typing import Any

from memviz.capture import notices
from memviz.capture._native import Layer
from memviz.capture.polling import set_value
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.sampler import SAMPLER
from memviz.devices import libcuda
from memviz.ledger._native import PoolLedger
from memviz.libraries.cupy._native import Mirror, mirrors
from memviz.libraries.upstreams import is_counting, library_behind
from memviz.model.events import Tally

MAX_FUNCTIONS = 16

_FUNCTION_NAMES = {"_malloc": "direct", "malloc_managed": "managed", "rmm_cupy_allocator": "rmm"}
_NEED_NOT_BE_RESIDENT = ("malloc_managed", "malloc_system", "ManagedMemory", "SystemMemory")

_default = Pool("cupy", library="cupy", is_default=True)
RECORDER.add_pool(_default)

_pool_of: dict[Mirror, Pool] = {}
_upstreams: dict[Pool, str | None] = {}
_by_name: dict[str, Pool] = {}
_unpooled: dict[tuple[object, int], Mirror] = {}


def _cuda() -> Any:
    return sys.modules["cupy"].cuda


def find(allocator: Any, memory: Any, last: Mirror | None = None) -> Mirror | None:
    """Gives the mirror that memory from an allocator belongs in. With none, gives that for a
    failure, which for a function that passes requests on to a pool is the `last`."""
    cuda, owner = _cuda(), getattr(allocator, "__self__", None)
    device = cuda.device.get_device_id() if memory is None else memory.device_id
    if isinstance(memory, cuda.memory.PooledMemory):
        return _of_pool(owner, memory)
    if isinstance(owner, cuda.MemoryPool):
        follow(owner, device)
        look_again()  # its limit may be why it failed
        pool = _device_pools(owner).get(device)
        return None if pool is None else mirrors.get(id(weakref.ref(pool)))
    if isinstance(owner, cuda.MemoryAsyncPool):
        mirror = _of_async_pool(owner._pools[device], device)
        look_again()
        return mirror
    if memory is None:
        return (
            _unpooled.get((_name_of(allocator), device)) or last or _of_function(allocator, device)
        )
    return _of_function(allocator, device, memory)


def _of_pool(owner: Any, memory: Any) -> Mirror | None:
    device = memory.device_id
    for pool in (sys.modules["cupy"].get_default_memory_pool(), owner):
        follow(pool, device if memory.pool() in _device_pools(pool).values() else None)
    if id(memory.pool) not in mirrors and memory.pool() is not None:
        _follow_device_pools({device: memory.pool()}, None, device)
    mirror = mirrors.get(id(memory.pool))
    could_be_a_block = memory.identity in ("<unknown>", "UnownedMemory")
    if mirror is not None and could_be_a_block and _another_pool_gave(memory, mirror):
        _upstreams[_pool_of[mirror]] = "cupy"
    return mirror


def _another_pool_gave(memory: Any, ours: Mirror) -> bool:
    """Its request to that pool did not pass the tap, so shows only in that one's counters."""
    for mirror in mirrors.copy().values():
        pool = mirror.pool_reference()
        if mirror is not ours and mirror.device == ours.device and pool is not None:
            unseen = pool.used_bytes() - mirror.ledger.counters["in_use_bytes"]
            if unseen >= memory.size:
                return True
    return False


def follow(pool: Any, in_use: int | None = None) -> None:
    """Mirrors a pool on each device where it holds memory, and on the one now `in_use`."""
    if isinstance(pool, _cuda().MemoryPool):
        is_default = pool is sys.modules["cupy"].get_default_memory_pool()
        _follow_device_pools(_device_pools(pool), _default if is_default else None, in_use)
    elif isinstance(pool, _cuda().MemoryAsyncPool):
        for device, handle in enumerate(pool._pools):
            if (handle, device) not in _unpooled and _AsyncPool(handle, device).is_used():
                _of_async_pool(handle, device)


def _device_pools(pool: Any) -> dict[int, Any]:
    """A pool's public counters ask CUDA for the current device, which a background thread must
    not do, and tell of that device alone. Its per-device pools do neither."""
    kind = _cuda().memory.SingleDeviceMemoryPool
    for held in gc.get_referents(pool):
        if isinstance(held, dict | tuple):
            found = dict(held) if isinstance(held, dict) else dict(enumerate(held))
            if found and all(isinstance(value, kind) for value in found.values()):
                return found
    return {}


def _follow_device_pools(pools: dict[int, Any], known: Pool | None, in_use: int | None) -> None:
    references = {device: weakref.ref(pool) for device, pool in pools.items()}
    siblings = (mirrors.get(id(reference)) for reference in references.values())
    known = known or next((_pool_of[mirror] for mirror in siblings if mirror), None)
    for device, reference in references.items():
        if id(reference) not in mirrors and (device == in_use or pools[device].total_bytes()):
            functions = [held for held in gc.get_referents(pools[device]) if _is_function(held)]
            known = known or _add_pool(Pool("cupy", library="cupy"), _upstream_of(functions))
            if any(getattr(f, "__name__", None) in _NEED_NOT_BE_RESIDENT for f in functions):
                known.facts[f"cuda:{device}"] = {"resident": False}
            _add_mirror(known, reference, device, sees_segments=True)


def _is_function(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, type | weakref.ref)


def _upstream_of(functions: list[Any], *more: object) -> str | None:
    owners = [getattr(function, "__self__", None) for function in functions]
    pools = [owner for owner in owners if isinstance(owner, _cuda().MemoryPool)]
    for pool in pools:
        follow(pool)
    if pools or any(isinstance(owner, Layer) for owner in owners):
        return "cupy"
    wrappers = [owner for owner in owners if isinstance(owner, _cuda().PythonFunctionAllocator)]
    clues = [*functions, *gc.get_referents(*wrappers)]
    return library_behind(*(clue for clue in clues if library_behind(clue) != "cupy"), *more)


def _add_pool(pool: Pool, upstream: str | None) -> Pool:
    _upstreams[pool], pool.on_upstream = upstream, is_counting(upstream)
    pool.shown_when_idle = False
    RECORDER.add_pool(pool)
    return pool


def _add_mirror(pool: Pool, reference: Any, device: int, *, sees_segments: bool) -> Mirror:
    _retire_dead_pools()
    ledger = pool.ledger_on(f"cuda:{device}")
    new = Mirror(ledger, reference, device, _cuda().get_current_stream, sees_segments)
    mirror = mirrors.setdefault(id(reference), new)
    _pool_of[mirror] = pool
    return mirror


def _name_of(allocator: Any) -> str:
    owner = getattr(allocator, "__self__", None)
    named = allocator if owner is None or isinstance(owner, type(sys)) else type(owner)
    name = str(getattr(named, "__name__", type(named).__name__))
    name = f"cupy-{_FUNCTION_NAMES.get(name, name.strip('<>_'))}"
    return name if name in _by_name or len(_by_name) < MAX_FUNCTIONS else "cupy-other"


def _of_function(allocator: Any, device: int, memory: Any = None) -> Mirror | None:
    name, kind = _name_of(allocator), type(memory)
    if memory is not None and kind.__module__ != "cupy.cuda.memory" and not kind.__weakrefoffset__:
        notices.note(f"The memory of {name} can't be followed, so counts as outside the pools.")
        return None
    if name not in _by_name:
        owner = getattr(memory, "_owner", None)
        is_raw = isinstance(getattr(owner, "mem", owner), _cuda().Memory)
        upstream = _upstream_of([allocator], None if is_raw else owner)
        _by_name[name] = _add_pool(Pool(name, "blocks", library="cupy"), upstream)
    if (name, device) not in _unpooled:
        pool = _by_name[name]
        names = {kind.__name__, getattr(allocator, "__name__", None)}
        pool.facts[f"cuda:{device}"] = {"resident": names.isdisjoint(_NEED_NOT_BE_RESIDENT)}
        _unpooled[name, device] = _add_mirror(pool, lambda: None, device, sees_segments=False)
    return _unpooled[name, device]


class _AsyncPool:
    """One of the driver's own pools. If PyTorch counts it all, this has only CuPy's blocks."""

    def __init__(self, handle: int, device: int) -> None:
        self._handle, self._device = handle, device
        self.ledger: PoolLedger | None = None

    def is_used(self) -> bool:
        return libcuda.has_context(self._device) and self.total_bytes() > 0

    def is_shared(self) -> bool:
        pytorch: Any = SAMPLER.sources().get("pytorch")
        shared = pytorch is not None and pytorch.shares_the_drivers_pool()
        return shared and libcuda.is_default_pool(self._handle, self._device)

    def _ask(self, attribute: int) -> int:
        known = None if self.is_shared() else libcuda.pool_bytes(self._handle, attribute)
        if known is not None or self.ledger is None:
            return known or 0
        return self.ledger.counters["in_use_bytes"] - self.ledger.counters["unattributed_bytes"]

    def used_bytes(self) -> int:
        return self._ask(libcuda.USED_NOW)

    def total_bytes(self) -> int:
        return self._ask(libcuda.RESERVED_NOW)

    def get_limit(self) -> int:
        return libcuda.pool_bytes(self._handle, libcuda.RELEASE_THRESHOLD) or 0


def _of_async_pool(handle: int, device: int) -> Mirror:
    if (handle, device) not in _unpooled:
        pool = _by_name.get("cupy-async")
        if pool is None or f"cuda:{device}" in pool.ledgers:
            pool = _by_name["cupy-async"] = _add_pool(Pool("cupy-async", library="cupy"), None)
        counters = _AsyncPool(handle, device)
        counters.ledger = pool.ledger_on(f"cuda:{device}")
        pool.facts[f"cuda:{device}"] = {"unknown": ("flushes",)}
        _unpooled[handle, device] = _add_mirror(pool, lambda: counters, device, sees_segments=False)
    return _unpooled[handle, device]


def look_again() -> None:
    """At what changes with no event: limits, what is watched below, and which pools are alive."""
    _retire_dead_pools()
    for mirror, pool in _pool_of.copy().items():
        counted = mirror.pool_reference()
        pool.on_upstream = is_counting(_upstreams.get(pool))
        if isinstance(counted, _AsyncPool):
            pool.on_upstream = counted.is_shared()
        if counted is not None:
            limit = counted.get_limit()
            set_value(mirror.ledger, Tally.LIMIT, limit if limit < 2**62 else 0)


def _retire_dead_pools() -> None:
    for mirror in _pool_of.copy():
        reference = mirror.pool_reference
        if isinstance(reference, weakref.ref) and reference() is None and not mirror.live_blocks:
            _retire(mirror)


def _retire(mirror: Mirror) -> None:
    if (pool := _pool_of.pop(mirror, None)) is None:
        return
    del mirrors[id(mirror.pool_reference)]
    mirror.ledger.forget(time.monotonic_ns())
    mirror.ledger.sample(time.monotonic_ns(), 0, 0)
    if pool not in _pool_of.copy().values():
        _upstreams.pop(pool, None)
        RECORDER.retire_pool(pool)
