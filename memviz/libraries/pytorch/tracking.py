"""Follows PyTorch's allocator by its trace tracker, and checks the ledgers against its counters."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from memviz.capture._native import EARLIER
from memviz.capture.budget import Budget
from memviz.capture.polling import Poll
from memviz.capture.source import ReadLevel
from memviz.ledger._native import Sizes
from memviz.libraries.pytorch import _native, live_snapshot
from memviz.libraries.pytorch.device import Device
from memviz.libraries.pytorch.owners import Owners
from memviz.libraries.pytorch.recorder import snapshot_call
from memviz.libraries.pytorch.settings import Settings, settings_as_json

# The share of the time that snapshots may take to mend a ledger, and the seconds that it saves up.
MENDING = 0.01, 1.0
# The tracker is given up once failed checks outnumber passed ones by more than this.
MOST_DOUBTS = 2
CHECK_SECONDS = 0.5


class Untrustworthy(Exception):
    """The tracker's entries are not what memviz takes them for."""


class Tracking:
    """One thread at a time may call it. Any method may raise `Untrustworthy`."""

    def __init__(
        self,
        torch: Any,
        devices: Sequence[Device],
        read: Callable[[int], Poll],
        settings_calls: Iterable[tuple[int, str]],
    ) -> None:
        self._torch, self._devices, self._read = torch, devices, read
        self._traces = [_native.trace_of(device.index, device.ledger) for device in devices]
        self._snapshot, self._mending = snapshot_call(torch), Budget(*MENDING)
        self._settings_calls = settings_calls
        self._settings: Settings | None = None
        self._first_settings: Settings | None = None
        self._checked = [_native.entries_of(device.index) for device in devices]
        self._last_checks: dict[int, tuple[int, float]] = {}
        self._doubts, self._has_gap = 0, False
        self.owners: Owners | None = None
        self.has_private_pools_to_find = False

    def start(self, sites: bool) -> None:
        self._track(sites)
        self._take_snapshot(live_snapshot.stack_numbers(EARLIER), is_a_gap=False)
        self._meet_owners()

    def set_detail(self, sites: bool) -> None:
        if sites != (self.owners is not None):
            self._track(sites)
            self._meet_owners()

    def _track(self, sites: bool) -> None:
        earlier, self.owners = self.owners, Owners(self._torch, self._traces) if sites else None
        _native.set_tracking(True, sites, self.owners.run_errands if self.owners else None)
        if earlier is not None:
            earlier.stop()

    def _meet_owners(self) -> None:
        if self.owners is None:
            for trace in self._traces:
                trace.drop_labels()
        elif any(device.ledger.counters["in_use_bytes"] for device in self._devices):
            self.owners.search_the_heap()

    def stop(self) -> None:
        _native.set_tracking(False)
        if self.owners is not None:
            self.owners.stop()
        for trace in self._traces:
            trace.stop()

    def _take_snapshot(self, stacks: _native.StackNumbers, *, is_a_gap: bool) -> None:
        """Brings the ledgers to its state, while other threads' later entries wait."""
        try:
            snapshot = _native.mark_snapshot(self._snapshot, len(self._traces))
            if not all(trace.has_its_mark() for trace in self._traces):
                raise Untrustworthy("its tracker did not report a snapshot")
            self._set_settings(live_snapshot.settings_in(snapshot))
            for device in self._devices:
                state = live_snapshot.state_in(snapshot, device.index, stacks)
                device.track_from(state, is_a_gap=is_a_gap)
            self.has_private_pools_to_find = self._has_gap = False
        finally:
            for trace in self._traces:
                trace.resume()

    def _set_settings(self, settings: Settings | None) -> None:
        self._settings, self._first_settings = settings, self._first_settings or settings
        text = settings_as_json(settings, self._first_settings, self._settings_calls)
        for device, trace in zip(self._devices, self._traces, strict=True):
            trace.set_sizes(Sizes(settings))
            device.facts["settings"] = text
            device.publish()

    def settings_changed(self) -> None:
        """A block's size follows from them, and only a snapshot tells what they now are."""
        self._take_snapshot(live_snapshot.one_stack(EARLIER), is_a_gap=True)

    def pools_changed(self) -> None:
        self._set_settings(live_snapshot.with_known_pools(self._settings))

    def refresh(self, need: ReadLevel) -> None:
        if self.owners is not None:
            self.owners.refresh(need)
        busy = (d for d in self._devices if not d.is_idle or self._has_new_entries(d))
        for device in busy if need == "counters" else self._devices:
            if need == "history" or self._is_check_due(device):
                self._check(device)
        if self._doubts > MOST_DOUBTS:
            raise Untrustworthy("its entries do not add up to memory_stats()")
        if (self._has_gap or self.has_private_pools_to_find) and (
            need == "history" or self._mending.allows()
        ):
            with self._mending.spending():
                self._take_snapshot(live_snapshot.one_stack(EARLIER), is_a_gap=self._has_gap)

    def _is_check_due(self, device: Device) -> bool:
        """While blocks only come from the cache and go back, the counters add nothing to the
        entries, and reading them would only take the GIL from the job."""
        rare, now = _native.rare_entries_of(device.index), time.monotonic()
        rare_then, then = self._last_checks.get(device.index, (-1, 0.0))
        if rare == rare_then and now < then + CHECK_SECONDS and self._has_new_entries(device):
            return False
        self._last_checks[device.index] = rare, now
        return True

    def _has_new_entries(self, device: Device) -> bool:
        return _native.entries_of(device.index) != self._checked[device.index]

    def _check(self, device: Device) -> None:
        """Compares the ledger with PyTorch's counters, unless a thread allocates meanwhile."""
        entries = _native.entries_of(device.index)
        device.take(poll := self._read(device.index))
        agrees = device.agrees_with(poll)
        if _native.entries_of(device.index) != entries:
            return
        self._traces[device.index].finish_flush()
        if not agrees:
            device.take_totals()
            self._doubts, self._has_gap = self._doubts + (not self._has_gap), True
        elif entries != self._checked[device.index] and poll.in_use.current:
            self._doubts -= 1
        self._checked[device.index] = entries

    def record_failures(self) -> None:
        """Writes the failures that the tracker has seen, after bringing the roles up to date."""
        failed = [
            (device.ledger, failure)
            for device, trace in zip(self._devices, self._traces, strict=True)
            for failure in trace.take_failures()
        ]
        if failed and self.owners is not None:
            self.owners.at_failure()
        for ledger, (requested, stream, stack, device_free, label) in failed:
            ledger.failure(time.monotonic_ns(), requested, stream, stack, device_free, False, label)
