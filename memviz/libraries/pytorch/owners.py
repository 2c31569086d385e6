"""Knows the process's models and optimisers, with no hook on them and no strong reference.

The tracker meets them in the frames that allocate. A census of their tensors then gives blocks
their exact roles. Both are done on the job's own thread where that can be, since another thread
could hold a model for a moment after the job has dropped it.
"""

import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from memviz.capture._native import is_users_file
from memviz.capture.budget import Budget
from memviz.capture.patches import Patches
from memviz.capture.recorder import RECORDER
from memviz.capture.source import ReadLevel
from memviz.libraries.pytorch import _native, layers
from memviz.libraries.pytorch.census import Census
from memviz.model.faults import report_fault
from memviz.model.labels import Layer, Role

# The share of the time that each may take, and the seconds that it can save up.
ROUTINE, NEWS, SEARCHES, FAILURES = (0.001, 0.001), (0.005, 1.0), (0.002, 0.5), (0.25, 2.0)
# The heap is searched for models when this share of the memory in use has no known role.
UNEXPLAINED_SHARE = 0.1
# An optimiser has made its state, and DistributedDataParallel its buckets, after so many steps.
FIRST_STEPS = 3
PATIENCE_SECONDS = 2.0


class _Known(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address", "layer")
    address: int
    layer: int


class Owners:
    def __init__(self, torch: Any, traces: Sequence[_native.DeviceTrace]) -> None:
        self._torch, self._traces = torch, traces
        self._kinds = torch.nn.Module, torch.optim.Optimizer
        self._known: dict[int, _Known] = {}
        self._models: dict[int, _Known] = {}
        self._optimizers: dict[int, _Known] = {}
        self._labels: dict[int, int] = {}
        self._lock, self._process, self._patches = threading.Lock(), os.getpid(), Patches()
        self._budgets = {use: Budget(*use) for use in (ROUTINE, NEWS, SEARCHES, FAILURES)}
        self._entries = self._searched_bytes = self._steps_to_count = 0
        self._asked_at = time.monotonic()
        self._has_news = self._has_sought_optimizers = False
        self._patches.around(torch.nn.Module, "_replicate_for_data_parallel", self._on_replica)
        self.run_errands = _native.Uncompiled(self._run_errands)

    def stop(self) -> None:
        self._patches.undo()
        self._process = 0
        for references in (self._known, self._models, self._optimizers):
            references.clear()
        _native.forget_all_addresses()

    @contextmanager
    def _turn(self, wait: bool = False) -> Iterator[bool]:
        """A turn may be asked for in the middle of another on the same thread."""
        if os.getpid() != self._process or not self._lock.acquire(timeout=0.5 if wait else 0):
            yield False
            return
        try:
            yield True
        except Exception as error:
            report_fault("looking at PyTorch's models", error)
        finally:
            self._lock.release()

    def _run_errands(self, wants_census: bool) -> None:
        with self._turn() as is_free:
            if is_free:
                self._within(NEWS, lambda: self._catch_up(wants_census))

    def _catch_up(self, wants_census: bool) -> None:
        self._meet_strangers()
        if wants_census or self._has_news:
            self._take_census(with_gradients=False)

    def refresh(self, need: ReadLevel) -> None:
        thread = threading.get_ident()
        is_the_jobs = need == "history" and any(t.ident == thread for t in threading.enumerate())
        with self._turn(wait=is_the_jobs) as is_free:
            if is_free and is_the_jobs:
                self._look_closely(_can_read_gradients())
            elif is_free:
                self._look_from_the_background()

    def _look_from_the_background(self) -> None:
        """It does only what the main thread has not come to, as when that waits for a thread."""
        is_due = self._has_news or self._entries != self._count_entries()
        is_due = is_due and self._budgets[ROUTINE].allows()
        if is_due and _native.ask_for_a_census():
            self._asked_at = time.monotonic()
        is_overdue = is_due and time.monotonic() > self._asked_at + PATIENCE_SECONDS
        if is_overdue or _native.has_strangers():
            self._within(NEWS, lambda: self._catch_up(is_overdue))

    def after_step(self) -> None:
        _native.tell_position()
        is_unknown = not (self._optimizers or self._has_sought_optimizers)
        is_due = self._steps_to_count or self._budgets[ROUTINE].allows()
        if not (is_due or is_unknown or _native.has_strangers()):
            return
        with self._turn() as is_free:
            if is_free:
                self._meet_strangers()
                if is_unknown and not self._optimizers:  # a compiled step has no frame of its own
                    self._has_sought_optimizers = True
                    self._search()
                self._steps_to_count = max(self._steps_to_count - 1, 0)
                self._within(NEWS, lambda: self._take_census(_can_read_gradients()))

    def at_failure(self) -> None:
        def look() -> None:
            busy = [trace for trace in self._traces if trace.is_in_backward]
            if not (busy and _native.is_in_backward()):
                self._look_closely(_can_read_gradients())
                return
            # The engine has one thread for each device, and this one has stopped.
            is_at_rest = len(busy) == 1 and len(_training_threads()) <= 1
            self._look_closely(is_at_rest)
            if is_at_rest:
                busy[0].give_up_on_gradients()

        with self._turn(wait=True) as is_free:
            if is_free:
                self._within(FAILURES, look)

    def search_the_heap(self) -> None:
        with self._turn(wait=True) as is_free:
            if is_free:
                self._search()
                self._take_census(_can_read_gradients() and not _has_other_threads_at_work())

    def _look_closely(self, with_gradients: bool) -> None:
        self._meet_strangers()
        self._take_census(with_gradients)
        unexplained = sum(trace.bytes_of_role(Role.OTHER) for trace in self._traces)
        in_use = sum(trace.bytes_of_role(role) for trace in self._traces for role in Role)
        if abs(unexplained - self._searched_bytes) > UNEXPLAINED_SHARE * in_use and unexplained:
            self._searched_bytes = unexplained
            self._within(SEARCHES, self._search)
            if self._has_news:
                self._take_census(with_gradients)

    def _within(self, use: tuple[float, float], work: Callable[[], None]) -> None:
        if self._budgets[use].allows():
            with self._budgets[use].spending():
                work()

    def _count_entries(self) -> int:
        return sum(_native.entries_of(trace.index) for trace in self._traces)

    def _search(self) -> None:
        found = _native.instances_of(self._kinds)
        modules = [each for each in found if isinstance(each, self._kinds[0])]
        inner = {id(child) for each in modules for _, child in layers.attributes(each, "_modules")}
        for each in found:
            if id(each) not in inner and id(each) not in self._known:
                self._meet(each)

    def _meet_strangers(self) -> None:
        if not _native.has_strangers():
            return
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            for address, is_nested in _native.take_strangers():
                if address in self._known:
                    continue
                if (found := _native.object_at(address, memory.fileno(), self._kinds)) is None:
                    _native.forget_address(address)
                else:
                    self._meet(found, is_nested)

    def _meet(self, found: Any, is_nested: bool = False) -> None:
        if not isinstance(found, self._kinds[0]):
            self._optimizers[id(found)] = self._remember(found, 0)
            self._steps_to_count = FIRST_STEPS
        elif is_nested and (
            layers.is_plain(found) or isinstance(found, self._torch.fx.GraphModule)
        ):
            self._remember(found, 0)  # so its blocks are of whichever layer calls it
        elif layers.is_plain(found):
            name = type(found).__name__
            self._remember(found, RECORDER.number_layer(Layer(name, name)))
        else:
            self._models[id(found)] = self._remember(found, 0)
            self._has_news = True

    def _remember(self, found: Any, layer: int) -> _Known:
        if (known := self._known.get(id(found))) is None:
            known = self._known[id(found)] = _Known(found, self._on_death)
            known.address = id(found)
        elif known.layer == layer:
            return known
        known.layer = layer
        _native.set_layer(known.address, layer)
        return known

    def _on_death(self, known: Any) -> None:
        self._known.pop(known.address, None)
        self._optimizers.pop(known.address, None)
        self._has_news |= self._models.pop(known.address, None) is not None
        _native.forget_address(known.address)

    def _on_replica(self, replicate: Callable[[Any], Any], module: Any) -> Any:
        """DataParallel copies each module in each step."""
        replica = replicate(module)
        with self._turn(wait=True) as is_free:
            if is_free and id(module) not in self._known:
                self._meet(module)
                self._take_census(with_gradients=False)
            if is_free:
                self._remember(replica, self._known[id(module)].layer)
        return replica

    def _take_census(self, with_gradients: bool) -> None:
        with self._budgets[ROUTINE].spending():
            self._name_and_count(with_gradients)

    def _name_and_count(self, with_gradients: bool) -> None:
        self._has_news, self._entries, looked_ns = False, self._count_entries(), time.monotonic_ns()
        roots, named = layers.name_models(_alive(self._models))
        for address in self._models.keys() - set(map(id, roots)):
            self._models.pop(address, None)
        modules = [(module, RECORDER.number_layer(layer)) for module, layer in named]
        for module, layer in modules:
            self._remember(module, layer)
        _native.tell_position()
        census = Census(self._torch, with_gradients=with_gradients)
        with self._torch._C.DisableTorchFunction():
            census.add_modules(modules)
            for optimizer in _alive(self._optimizers):
                census.add_optimizer(optimizer)
        for trace in self._traces:
            trace.assign(census.labels, self._labels, looked_ns)
        self._labels = census.labels


def _training_threads() -> set[int]:
    """The live threads of Python's that have built a graph."""
    return set(filter(_native.has_built_a_graph, (t.native_id or 0 for t in threading.enumerate())))


def _can_read_gradients() -> bool:
    """PyTorch sets and drops `.grad` with no lock and no GIL, so to read it then can crash."""
    return _training_threads() <= {threading.get_native_id()} and not _native.is_in_backward()


def _has_other_threads_at_work() -> bool:
    """For when the tracker has yet to see any thread. One that runs code of the user's own may be
    training, but a library's, such as a notebook kernel's, is not."""
    own = threading.get_ident()
    others = (frame for thread, frame in sys._current_frames().items() if thread != own)
    frames = (frame for innermost in others for frame, _ in traceback.walk_stack(innermost))
    return any(is_users_file(frame.f_code.co_filename) for frame in frames)


def _alive(references: dict[int, _Known]) -> list[Any]:
    return [found for known in references.copy().values() if (found := known()) is not None]
