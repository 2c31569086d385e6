"""JAX's pool on each GPU, once the user's own code has started JAX's backend.

JAX has no callback for allocations. Its totals are polled, and so is its list of live arrays, each
of which has the stack that made it.
"""

import os
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from memviz.capture import notices
from memviz.capture._native import EARLIER, NO_STACK, current_stack, number_frames, tell_failures
from memviz.capture.budget import Budget
from memviz.capture.imports import when_imported
from memviz.capture.installed import is_installed
from memviz.capture.locks import fork_safe_lock
from memviz.capture.patches import Patches
from memviz.capture.sampler import SAMPLER
from memviz.capture.source import ReadLevel, SourceOptions
from memviz.libraries.jax.pool import DevicePool, LiveArray
from memviz.libraries.jax.traits import name_of, read_error
from memviz.model.faults import raise_if_from_a_signal, report_fault

# The share of the time that listing the arrays may take, and the seconds that it can save up.
LISTING = 0.005, 0.2
KEPT_STACKS = 10_000
# JAX makes an error anew as it trims the traceback.
SAME_ERROR_SECONDS = 1.0

_NO_STATS = "JAX's allocator keeps no counters here, so its memory counts as outside the pools."


class _Watching:
    libraries = ("jax",)
    need: ReadLevel = "counters"

    def __init__(self, options: SourceOptions) -> None:
        self.options, self.endings = options, ExitStack()
        self._pools: dict[Any, DevicePool] = {}
        self._stacks: dict[object, int] = {}
        self._lock, self._budget, self._process = fork_safe_lock(), Budget(*LISTING), os.getpid()
        self._was_running, self._is_behind, self._last_error = bool(_gpus()), False, ("", 0.0)
        self._earlier = {id(array) for array in _live_arrays()} if self._was_running else set()

    def attach(self) -> None:
        patches = Patches()
        patches.on_making(sys.modules["jax"].errors.JaxRuntimeError, self._on_error)
        self.endings.callback(patches.undo)
        self.refresh("history")
        SAMPLER.subscribe(self)
        self.endings.callback(SAMPLER.unsubscribe, self)

    def refresh(self, need: ReadLevel) -> None:
        with self._lock:
            if os.getpid() != self._process or _watching is not self:
                return
            lists = need == "history" or self._budget.allows()
            if not (self._has_changed() or need == "history" or (self._is_behind and lists)):
                return
            # The arrays come first, so that the totals have each of them.
            with self._budget.spending():
                arrays = self._arrays() if lists and self._pools and self.options.sites else None
            for device, pool in self._pools.items():
                pool.has_changed(stats := device.memory_stats())
                pool.write(stats, None if arrays is None else arrays[device])
            self._is_behind = not lists

    def _has_changed(self) -> bool:
        changes = []
        for device in _gpus():
            if not (stats := device.memory_stats()) or "bytes_in_use" not in stats:
                notices.note(_NO_STATS)
                continue
            if device not in self._pools:
                self._pools[device] = DevicePool(
                    name_of(device), stats, is_new=not self._was_running
                )
                self.endings.callback(self._pools[device].stop)
                changes.append(True)
            changes.append(self._pools[device].has_changed(stats))
        return any(changes)

    def _arrays(self) -> dict[Any, list[LiveArray]]:
        found: defaultdict[Any, list[LiveArray]] = defaultdict(list)
        arrays = _live_arrays()
        self._earlier &= set(map(id, arrays))
        for array in reversed(arrays):
            try:
                devices = array.sharding.addressable_devices
                nbytes = array.on_device_size_in_bytes() // len(array.sharding.device_set)
            except RuntimeError as error:  # it has just been donated
                raise_if_from_a_signal(error)
                continue
            stack = EARLIER if id(array) in self._earlier else self._number(array.traceback)
            for device in devices if nbytes and array.sharding.memory_kind != "pinned_host" else ():
                found[device].append(LiveArray(id(array), nbytes, stack))
        return found

    def _number(self, traceback: Any) -> int:
        if traceback is None:
            return NO_STACK
        if (key := hash(traceback)) not in self._stacks:
            if len(self._stacks) >= KEPT_STACKS:
                self._stacks.clear()
            frames = [(f.file_name, f.line_num, f.function_name) for f in traceback.frames]
            self._stacks[key] = number_frames(frames, False, is_installed)
        return self._stacks[key]

    def _on_error(self, error: BaseException) -> None:
        try:
            message, (last, when) = str(error), self._last_error
            is_the_same = message[:80] == last and time.monotonic() < when + SAME_ERROR_SECONDS
            if (request := read_error(message)) is not None and not is_the_same:
                self._fail(max(request.requested_bytes, 0))
                self._last_error = message[:80], time.monotonic()
        except Exception as fault:
            raise_if_from_a_signal(fault)
            report_fault("recording JAX's out-of-memory error", fault)

    def _fail(self, nbytes: int) -> None:
        """The error does not name its device, so that is taken to be the fullest."""
        self.refresh("history")
        ledgers = [pool.ledger for pool in self._pools.values()]
        if ledger := max(ledgers, key=lambda each: each.counters["in_use_bytes"], default=None):
            ledger.failure(time.monotonic_ns(), nbytes, 0, current_stack())
            tell_failures()


def _gpus() -> list[Any]:
    """Asking for them would start the backend, so there are none until it has been started."""
    is_started = getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None)
    return [d for d in is_started.local_devices() if d.platform == "gpu"] if is_started else []


def _live_arrays() -> list[Any]:
    return list(sys.modules["jax"].live_arrays())


_watching: _Watching | None = None


def start(options: SourceOptions) -> None:
    global _watching
    _watching = _Watching(options)
    _watching.endings.callback(when_imported("jax", _watching.attach))


def adjust(options: SourceOptions) -> None:
    assert _watching is not None
    _watching.options = options


def refresh(need: ReadLevel) -> None:
    if (watching := _watching) is not None and "jax" in sys.modules:
        watching.refresh(need)


def stop() -> None:
    global _watching
    watching, _watching = _watching, None
    if watching is not None:
        watching.endings.close()
