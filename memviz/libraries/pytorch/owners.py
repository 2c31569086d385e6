"""Decides when to take a census of the models' and optimisers' tensors, which gives exact roles.

That is done on the job's own thread where it can be, since another thread could hold a model for a
moment after the job has dropped it.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from memviz.capture._native import is_users_file
from memviz.capture.budget import Budget
from memviz.capture.patches import Patches
from memviz.capture.source import ReadLevel
from memviz.capture.threads import other_threads_frames
from memviz.libraries.pytorch import _native
from memviz.libraries.pytorch.census import Census
from memviz.libraries.pytorch.known import KnownObjects
from memviz.libraries.pytorch.training import describe_training
from memviz.model.faults import raise_if_from_a_signal, report_fault
from memviz.model.labels import Role

# The share of the time that each kind of work may take, and the seconds that it can save up:
# routine censuses, meeting new models, searches of the heap, and looking closely at a failure.
ROUTINE, NEWS, SEARCHES, FAILURES = (0.001, 0.001), (0.005, 1.0), (0.002, 0.5), (0.25, 2.0)
# So much memory with no known role is worth a census, or a search of the heap for its model.
LEAST_UNEXPLAINED_BYTES = 2**16
# An optimiser has made its state, and DistributedDataParallel its buckets, after so many steps.
FIRST_STEPS = 3
LOOK_SECONDS, PATIENCE_SECONDS = 0.5, 2.0

_OWNED = (Role.PARAMETER, Role.BUFFER, Role.OPTIMIZER_STATE)


class Owners:
    def __init__(self, torch: Any, traces: Sequence[_native.DeviceTrace]) -> None:
        self._torch, self._traces = torch, traces
        self._known = KnownObjects(torch)
        self._labels: dict[int, int] = {}
        self._lock, self._process, self._patches = threading.Lock(), os.getpid(), Patches()
        self._routine, self._news = Budget(*ROUTINE), Budget(*NEWS)
        self._searches, self._failures = Budget(*SEARCHES), Budget(*FAILURES)
        self._searched_bytes = self._steps_to_count = 0
        self._asked_at, self._stepped_at = time.monotonic(), 0.0
        self._optimizers_met = -1
        self._owned_bytes, self._most_unexplained_bytes, self._next_look = [0, 0, 0], 0, 0.0
        self._patches.around(torch.nn.Module, "_replicate_for_data_parallel", self._on_replica)
        self.run_errands = _native.Uncompiled(self._run_errands)

    def stop(self) -> None:
        self._patches.undo()
        self._process = 0
        self._known.forget_all()

    @contextmanager
    def _turn(self, wait: bool = False) -> Iterator[bool]:
        """A turn may be asked for in the middle of another on the same thread."""
        if os.getpid() != self._process or not self._lock.acquire(timeout=0.5 if wait else 0):
            yield False
            return
        try:
            with self._torch._C.DisableTorchFunction():
                yield True
        except Exception as error:
            raise_if_from_a_signal(error)
            report_fault("looking at PyTorch's models", error)
        finally:
            self._lock.release()

    def _bytes_of(self, *roles: Role) -> list[int]:
        return [sum(trace.bytes_of_role(role) for trace in self._traces) for role in roles]

    def _is_census_due(self) -> bool:
        """A census stops the job for about 10 µs a tensor, so a steady job gets none."""
        if time.monotonic() < self._next_look or not self._routine.allows():
            return False
        self._next_look = time.monotonic() + LOOK_SECONDS
        *owned, unexplained = self._bytes_of(*_OWNED, Role.OTHER)
        has_grown = unexplained > 2 * self._most_unexplained_bytes + LEAST_UNEXPLAINED_BYTES
        return self._known.has_news or has_grown or owned != self._owned_bytes

    def _run_errands(self, wants_census: bool) -> None:
        with self._turn() as is_free:
            if is_free:
                _within(self._news, lambda: self._catch_up(wants_census))

    def _catch_up(self, wants_census: bool) -> None:
        self._known.meet_strangers()
        if wants_census or self._known.has_news:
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
        """Asks the main thread for a census, and takes it here only if that does not respond."""
        is_due = time.monotonic() > self._stepped_at + PATIENCE_SECONDS and self._is_census_due()
        if is_due and _native.ask_for_a_census():
            self._asked_at = time.monotonic()
        is_overdue = is_due and time.monotonic() > self._asked_at + PATIENCE_SECONDS
        if is_overdue or _native.has_strangers():
            _within(self._news, lambda: self._catch_up(is_overdue))

    def after_step(self) -> None:
        _native.tell_position()
        self._stepped_at = time.monotonic()
        known = self._known
        is_due = self._steps_to_count or known.optimizers_met != self._optimizers_met
        if not (is_due or _native.has_strangers() or self._is_census_due()):
            return
        with self._turn() as is_free:
            if not is_free:
                return
            known.meet_strangers()
            if self._optimizers_met < 0 and not known.optimizers_met:
                known.search_the_heap()  # a compiled step has no frame to be met in
            if known.optimizers_met != self._optimizers_met:
                self._optimizers_met, self._steps_to_count = known.optimizers_met, FIRST_STEPS
            self._steps_to_count = max(self._steps_to_count - 1, 0)
            _within(self._news, lambda: self._take_census(_can_read_gradients()))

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
                _within(self._failures, look)

    def describe_training(self, index: int) -> dict[str, int] | None:
        """In the first forward pass, only a search of the heap finds the optimiser."""
        known, budget = self._known, self._failures
        with self._turn(wait=True) as is_free:
            if is_free and budget.allows():
                with budget.spending():
                    if not known.optimizers():
                        known.search_the_heap()
                    return describe_training(known.models(), known.optimizers(), index)
        return None

    def search_the_heap(self) -> None:
        with self._turn(wait=True) as is_free:
            if is_free:
                self._known.search_the_heap()
                self._take_census(_can_read_gradients() and not _has_other_threads_at_work())

    def _look_closely(self, with_gradients: bool) -> None:
        self._known.meet_strangers()
        self._take_census(with_gradients)
        (unexplained,) = self._bytes_of(Role.OTHER)
        is_new = abs(unexplained - self._searched_bytes) > LEAST_UNEXPLAINED_BYTES
        if is_new and unexplained > LEAST_UNEXPLAINED_BYTES and self._searches.allows():
            with self._searches.spending():
                self._known.search_the_heap()
            self._take_census(with_gradients)
            (self._searched_bytes,) = self._bytes_of(Role.OTHER)

    def _on_replica(self, replicate: Callable[[Any], Any], module: Any) -> Any:
        """DataParallel copies each module in each step."""
        replica = replicate(module)
        with self._turn(wait=True) as is_free:
            if is_free:
                self._known.meet_copy(module, replica)
        return replica

    def _take_census(self, with_gradients: bool) -> None:
        with self._routine.spending():
            looked_ns = time.monotonic_ns()
            census = Census(self._torch, with_gradients=with_gradients)
            census.add_modules(self._known.name_layers())
            for optimizer in self._known.optimizers():
                census.add_optimizer(optimizer)
            _native.tell_position()
            for trace in self._traces:
                trace.assign(census.labels, self._labels, looked_ns)
            self._labels = census.labels
            *self._owned_bytes, unexplained = self._bytes_of(*_OWNED, Role.OTHER)
            self._most_unexplained_bytes = max(self._most_unexplained_bytes, unexplained)


def _within(budget: Budget, work: Callable[[], None]) -> None:
    if budget.allows():
        with budget.spending():
            work()


def _training_threads() -> set[int]:
    """The live threads of Python's that have built a graph."""
    return set(filter(_native.has_built_a_graph, (t.native_id or 0 for t in threading.enumerate())))


def _can_read_gradients() -> bool:
    """PyTorch sets and drops `.grad` with no lock and no GIL, so to read it then can crash."""
    return _training_threads() <= {threading.get_native_id()} and not _native.is_in_backward()


def _has_other_threads_at_work() -> bool:
    """Whether another thread is running the user's code, and so may be training. It is for when
    the tracker has not yet seen any thread."""
    return any(is_users_file(frame.f_code.co_filename) for frame in other_threads_frames())
