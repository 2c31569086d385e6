"""Numba's CUDA memory, through a memory-manager plugin that extends whichever one is in use."""

import functools
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from memviz.capture import notices
from memviz.capture._native import EARLIER, current_stack, tell_failures
from memviz.capture.imports import when_imported
from memviz.capture.patches import Patches
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.source import ReadLevel, SourceOptions
from memviz.ledger._native import restate_as, scratch_ledger
from memviz.libraries.upstreams import is_counting, library_behind
from memviz.model.errors import is_out_of_memory
from memviz.model.events import Outcome
from memviz.model.faults import report_fault

_DRIVER = "numba.cuda.cudadrv.driver"

_pool = Pool("numba", library="numba", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)

_endings = ExitStack()
# Kept between watches, since a plugin may have no list of its blocks for the next one to read.
_accounts: dict[int, "_Account"] = {}
_is_watching = False


class _Account:
    """One device. Numba puts off giving freed blocks back, and until it does they are cached."""

    def __init__(self, manager: Any) -> None:
        self.manager, self._device = weakref.ref(manager), f"cuda:{manager.context.device.id}"
        self._ledger = _pool.ledger_on(self._device)
        self._upstream = library_behind(*_own_class(type(manager)).__mro__)
        self._live: dict[int, weakref.ref[Any]] = {}
        self._freed: set[int] = set()
        self._managed: set[int] = set()
        self.load(manager)

    def load(self, manager: Any) -> None:
        state, now = scratch_ledger(), time.monotonic_ns()
        kinds = sys.modules[_DRIVER].AutoFreePointer, sys.modules[_DRIVER].ManagedMemory
        for pointer in list(getattr(manager, "allocations", {}).values()):
            if type(pointer) in kinds and _address_of(pointer) not in self._live:
                self._follow(pointer, _address_of(pointer), is_managed=type(pointer) is kinds[1])
        for address, reference in self._live.copy().items():
            if (pointer := reference()) is not None:
                state.reserve(now, address, pointer.size, 0, 0)
                state.allocate(now, address, pointer.size, pointer.size, 0, EARLIER, 0)
        self._freed.clear()
        for address, size in self._put_off().items():
            state.reserve(now, address, size, 0, 0)
            self._freed.add(address)
        restate_as(self._ledger, now, state)

    def _put_off(self) -> dict[int, int]:
        waiting = getattr(getattr(self.manager(), "deallocations", None), "_cons", ())
        return {
            _address_of(handle): size
            for free, handle, size in tuple(waiting)
            if size and getattr(free, "__name__", "") == "cuMemFree"
        }

    def _follow(self, pointer: Any, address: int, *, is_managed: bool) -> None:
        self._live[address] = weakref.ref(pointer, functools.partial(self._on_death, address))
        if is_managed:
            self._managed.add(address)

    def _on_death(self, address: int, reference: object, time: Any = time) -> None:
        if self._live.get(address) is reference:
            del self._live[address]
            self._ledger.free(time.monotonic_ns(), address, 0)
            self._freed.add(address)

    def allocated(self, pointer: Any, size: int, stack: int, *, is_managed: bool) -> None:
        address = _address_of(pointer)
        if (stale := self._live.get(address)) is not None:  # freed by hand, and still held
            self._on_death(address, stale)
        self.settle()
        if address and size:
            now = time.monotonic_ns()
            self._ledger.reserve(now, address, size, 0, stack)
            self._ledger.allocate(now, address, size, size, 0, stack, Outcome.UNKNOWN)
            owner = pointer.owner
            is_pointer = isinstance(owner, sys.modules[_DRIVER].MemoryPointer)
            self._follow(owner if is_pointer else pointer, address, is_managed=is_managed)
            kept = getattr(self.manager(), "allocations", {}).get(address)
            self._upstream = self._upstream or library_behind(kept, owner)

    def failed(self, size: int, stack: int) -> None:
        self.settle()
        self._ledger.failure(time.monotonic_ns(), min(size, 2**63 - 1), 0, stack)

    def settle(self) -> None:
        for address in self._freed.copy() - self._put_off().keys():
            try:
                self._freed.remove(address)
            except KeyError:  # another thread has settled it, and the address may be in use again
                continue
            self._managed.discard(address)
            self._ledger.release(time.monotonic_ns(), address)
        _pool.facts[self._device] = {
            "unknown": ("hits", "misses", "flushes"),
            "on_upstream": is_counting(self._upstream),
            "resident": not self._managed,
        }


def _address_of(thing: Any) -> int:
    """Takes a pointer or a handle, from ctypes or from NVIDIA's bindings."""
    handle = getattr(thing, "device_pointer", thing)
    return int(getattr(handle, "value", handle) or 0)


def _account_of(manager: Any) -> _Account:
    index = manager.context.device.id
    if index not in _accounts or _accounts[index].manager() is not manager:
        _accounts[index] = _Account(manager)
    return _accounts[index]


def _recorded(manager: Any, allocate: Callable[[], Any], size: int, *, is_managed: bool) -> Any:
    account = _quietly(_account_of, manager) if _is_watching else None
    if account is None:
        return allocate()
    stack = current_stack()
    try:
        pointer = allocate()
    except Exception as error:
        if is_out_of_memory(error):
            _quietly(account.failed, size, stack)
            tell_failures()
        raise
    _quietly(account.allocated, pointer, size, stack, is_managed=is_managed)
    return pointer


def _quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        report_fault("recording memory from Numba", error)
        return None


@functools.cache
def _plugin_over(base: Any) -> type:
    def memalloc(self: Any, size: int) -> Any:
        return _recorded(self, lambda: base.memalloc(self, size), size, is_managed=False)

    def memallocmanaged(self: Any, size: int, attach_global: bool) -> Any:
        allocate = functools.partial(base.memallocmanaged, self, size, attach_global)
        return _recorded(self, allocate, size, is_managed=True)

    members = {"memalloc": memalloc, "memallocmanaged": memallocmanaged, "_memviz_base": base}
    members |= {"__module__": base.__module__, "__doc__": base.__doc__}
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]


def _own_class(plugin: Any) -> Any:
    return vars(plugin).get("_memviz_base", plugin)


def _managers() -> Iterator[Any]:
    """The memory managers of existing contexts. Numba's public way to them would start CUDA."""
    for device in list(vars(sys.modules[_DRIVER].driver).get("devices", {}).values()):
        if device.primary_context is not None:
            yield device.primary_context.memory_manager


def start(options: SourceOptions) -> None:
    _endings.callback(when_imported(_DRIVER, _attach))


def adjust(options: SourceOptions) -> None:
    """No option changes how Numba is followed."""


def _attach() -> None:
    global _is_watching
    driver, patches = sys.modules[_DRIVER], Patches()
    # Numba calls this as it makes a context, by when the user has chosen any plugin of their own.
    if not patches.around(driver, "_ensure_memory_manager", _install):
        loss = "its memory counts as outside the pools"
        notices.lacks("numba", f"{_DRIVER}._ensure_memory_manager", loss)
        return
    _is_watching = True
    _endings.callback(_uninstall)
    _endings.callback(patches.undo)
    for manager in _managers():
        manager.__class__ = _plugin_over(_own_class(type(manager)))
        _account_of(manager).load(manager)


def _install(original: Callable[[], None]) -> None:
    original()
    driver = sys.modules[_DRIVER]
    _quietly(lambda: driver.set_memory_manager(_plugin_over(_own_class(driver._memory_manager))))


def _uninstall() -> None:
    global _is_watching
    _is_watching = False
    driver: Any = sys.modules[_DRIVER]
    if driver._memory_manager is not None:
        driver._memory_manager = _own_class(driver._memory_manager)
    for manager in _managers():
        manager.__class__ = _own_class(type(manager))


def refresh(need: ReadLevel) -> None:
    for account in list(_accounts.values()):
        _quietly(account.settle)


def stop() -> None:
    _endings.close()
