"""Decides when to poll PyTorch's allocator and when to pull its history, once CUDA has started."""

import functools
import os
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from memviz.capture import notices
from memviz.capture._native import BACKWARD, EARLIER, NO_STACK, current_stack
from memviz.capture.budget import Budget
from memviz.capture.locks import fork_safe_lock
from memviz.capture.patches import Patches
from memviz.capture.polling import Meter, Poll
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.source import ReadLevel
from memviz.devices.libcuda import beside_captures
from memviz.libraries.pytorch import recorder as pytorch_recorder
from memviz.libraries.pytorch._native import Uncompiled, snapshot_between, take_quietly
from memviz.libraries.pytorch.device import DeviceFollower
from memviz.libraries.pytorch.program import ProgramCalls
from memviz.libraries.pytorch.pulls import Pull, no_stacks, stack_numbers
from memviz.libraries.pytorch.recorder import HISTORY_ENTRIES, SharedRecorder
from memviz.libraries.pytorch.rejections import last_rejection
from memviz.libraries.pytorch.stats import ASYNC_UNKNOWN, async_poll, native_poll

# The share of time that each may take, and the seconds that it can save up.
BUCKETS, PEAKS, RECORDING, FAILURES = (0.01, 0.05), (0.01, 1.0), (0.05, 1.0), (0.25, 2.0)
VIEW = (0.005, 0.5)
STEP_POLL_SECONDS = 0.05
ENTRIES_FOR_A_BLOCK = 3

_RESETS = {
    "_cuda_resetPeakMemoryStats": Meter.peaks_were_reset,
    "_accelerator_resetPeakStats": Meter.peaks_were_reset,
    "_cuda_resetAccumulatedMemoryStats": Meter.totals_were_reset,
    "_accelerator_resetAccumulatedStats": Meter.totals_were_reset,
}
_NO_HISTORY = "its pools are watched by their counters alone, with no sites"

_pool = Pool("pytorch", library="pytorch", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)


class CachingAllocator:
    def __init__(self, torch: Any, program: ProgramCalls, *, is_async: bool) -> None:
        self._program, self._last_rejection = program, 0
        self._torch, self._is_async, self._process = torch, is_async, os.getpid()
        self._lock, self._patches = fork_safe_lock(), Patches()
        self._recorder: SharedRecorder | None = None
        self._pulling = self._stopped = False
        self._has_layout = not is_async and hasattr(torch._C, "_cuda_memorySnapshot")
        self._budgets = {use: Budget(*use) for use in (BUCKETS, PEAKS, RECORDING, FAILURES, VIEW)}
        self._next_step_poll = 0.0
        # For each device whose peak the ledger lacks: the allocations made before that peak.
        self._peaks: dict[int, int] = {}
        facts: dict[str, Any] = {"unknown": ASYNC_UNKNOWN} if is_async else {}
        self._followers = [
            DeviceFollower(_pool, f"cuda:{index}", self._read(index), program.settings, **facts)
            for index in range(torch._C._cuda_getDeviceCount())
        ]

    def start(self, sites: bool, note: str | None) -> None:
        with self._lock:
            for name, forget in _RESETS.items():
                around = functools.partial(self._around_reset, forget)
                self._patches.around(self._torch._C, name, around, Uncompiled)
            self._patches.around(
                self._torch._C, "_cuda_setMemoryFraction", self._around_cap, Uncompiled
            )
            self.set_detail(sites, note)
            for index, follower in enumerate(self._followers):
                follower.set_limit(self._ask_for_limit(index))

    def set_detail(self, sites: bool, note: str | None) -> None:
        """Takes up PyTorch's history or drops it. The note says why there are no sites."""
        with self._lock:
            if not self._is_free or (sites and self._recorder is not None):
                return
            self.refresh("history")
            if self._is_async:
                self.drop_history("the cudaMallocAsync backend tells only its totals")
            elif not sites:
                self.drop_history(note)
            elif missing := pytorch_recorder.what_is_missing(self._torch):
                notices.lacks("torch", missing, _NO_HISTORY)
                self.drop_history()
            else:
                self._guarded(self._begin_history)

    def _ask_for_limit(self, index: int) -> int | None:
        """Before 2.6 PyTorch does not tell. Up to 2.9 the question makes a CUDA call once there is
        a cap, which a background thread must not. So it is asked once, and changes are seen as
        they are made."""
        try:
            return self._limit_of(self._torch._C._cuda_getMemoryFraction(index), index)
        except (AttributeError, RuntimeError):
            return None

    def _limit_of(self, fraction: float, index: int) -> int:
        if fraction >= 1:
            return 0
        return max(round(fraction * self._total_bytes(index)), 1)

    def _total_bytes(self, index: int) -> int:
        return int(self._torch.cuda.get_device_properties(index).total_memory)

    def _around_cap(self, change: Callable[[float, int], Any], fraction: float, index: int) -> Any:
        with self._lock:
            result = change(fraction, index)
            if self._is_free and index in range(len(self._followers)):
                self._followers[index].set_limit(self._limit_of(fraction, index))
            return result

    def _begin_history(self) -> None:
        self._snapshot = pytorch_recorder.snapshot_call(self._torch)
        self._recorder = SharedRecorder(self._torch, self._program, self._around_recorder_change)
        self._recorder.start()
        now, stacks = time.monotonic_ns(), stack_numbers(EARLIER)
        snapshot = take_quietly(self._snapshot)
        for index, follower in enumerate(self._followers):
            follower.begin_with_history(Pull.of(snapshot, index, stacks=stacks, time_ns=now))

    def drop_history(self, note: str | None = None) -> None:
        with self._lock:
            recorder, self._recorder = self._recorder, None
            for follower in self._followers:
                follower.go_without_history(note)
            if recorder is not None:
                recorder.stop()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._patches.undo()
            for follower in self._followers:
                follower.stop()
            if self._recorder is not None:
                self._recorder.stop(usable=os.getpid() == self._process)

    @property
    def _is_free(self) -> bool:
        """A forked child can't use CUDA, and a finaliser may run in the middle of a pull."""
        return not (self._stopped or self._pulling) and os.getpid() == self._process

    def refresh(self, need: ReadLevel) -> None:
        with self._lock:
            if not self._is_free:
                return
            self._poll(range(len(self._followers)))
            self._explain_rejection()
            if need == "history":
                self._pull()
            elif need == "recording":
                self._within(RECORDING, self._pull)
            elif need == "view":
                self._within(VIEW, self._pull)
            if need in ("buckets", "view") and any(f.layout_is_behind for f in self._followers):
                self._within(BUCKETS, self._poll_layout)

    def _explain_rejection(self) -> None:
        """No observer and no trace has such a failure, so only its error can tell of it."""
        rejected = [index for index, f in enumerate(self._followers) if f.rejections]
        found = last_rejection() if rejected else None
        if found is not None and found.error_id != self._last_rejection:
            self._last_rejection, index = found.error_id, rejected[-1]
            stack = found.stack if self._recorder is not None else NO_STACK
            self._followers[index].fail(self._read(index), found.segment_bytes, stack, -1)

    def around_settings(self, change: Callable[[], None]) -> None:
        """A block's size follows from the settings, so the history is pulled under the old ones."""
        with self._lock:
            self.refresh("recording")
            change()
            for follower in self._followers if self._is_free else ():
                follower.settings_changed()

    def failures_so_far(self) -> dict[str, int]:
        return {
            f"cuda:{n}": f.meter.totals.get("failures", 0) for n, f in enumerate(self._followers)
        }

    def on_step(self) -> None:
        """Pulls the history if that is the last chance to learn who held what at the peak."""
        now = time.monotonic()
        if self._recorder is None or now < self._next_step_poll:
            return
        self._next_step_poll = now + STEP_POLL_SECONDS
        with self._lock:
            if not self._is_free or self._recorder is None:
                return
            busy = [index for index, f in enumerate(self._followers) if not f.is_idle]
            self._poll(busy or range(len(self._followers)))
            for index, allocations in self._peaks.copy().items():
                age = (self._followers[index].allocations - allocations) * ENTRIES_FOR_A_BLOCK
                if age > HISTORY_ENTRIES / 2 and self._peaks.pop(index, None) is not None:
                    self._within(PEAKS, self._pull)

    def on_failure(self, index: int, segment_bytes: int, device_free: int, allowed: int) -> None:
        """With no cap, PyTorch gives the device's size as what is `allowed`."""
        stack = current_stack()
        with self._lock:
            if self._is_free:
                if stack == NO_STACK and self._recorder is not None:
                    stack = BACKWARD
                self._followers[index].set_limit(allowed * (allowed < self._total_bytes(index)))
                self._followers[index].fail(self._read(index), segment_bytes, stack, device_free)
                self._within(FAILURES, self._pull)

    def _around_reset(
        self, forget: Callable[[Meter], None], reset: Callable[[int], Any], index: int
    ) -> Any:
        with self._lock:
            if not (self._is_free and index in range(len(self._followers))):
                return reset(index)
            self._poll([index])
            result = reset(index)
            forget(self._followers[index].meter)
            return result

    def _around_recorder_change(self, change: Callable[[], Any]) -> Any:
        with self._lock:
            self.refresh("history")
            return change()

    def _within(self, use: tuple[float, float], work: Callable[[], None]) -> None:
        if self._budgets[use].allows():
            with self._budgets[use].spending():
                work()

    def _read(self, index: int) -> Poll:
        with beside_captures() if self._is_async else nullcontext():
            stats = self._torch._C._cuda_memoryStats(index)
        return async_poll(stats) if self._is_async else native_poll(stats)

    def _poll(self, indices: Iterable[int]) -> None:
        for index in indices:
            follower = self._followers[index]
            gauge, allocations = follower.meter.in_use, follower.allocations
            highest = gauge.highest
            follower.take(self._read(index))
            if gauge.highest > highest and gauge.highest == gauge.last.peak:
                self._peaks[index] = allocations

    def _poll_layout(self) -> None:
        if not self._has_layout:
            return
        try:
            read = pytorch_recorder.segments_call(self._torch)
            if read is None and self._recorder is not None:
                self._pull()
                return
            snapshot = {"segments": take_quietly(read or self._torch.cuda.memory_snapshot)}
            now, stacks = time.monotonic_ns(), no_stacks()
            for index, follower in enumerate(self._followers):
                if follower.layout_is_behind:
                    follower.take_layout(Pull.of(snapshot, index, stacks=stacks, time_ns=now))
        except Exception as error:
            self._has_layout = False
            notices.lacks("torch", error, "its buckets are not kept up to date")

    def _pull(self) -> None:
        if self._recorder is not None and any(f.is_behind for f in self._followers):
            self._pulling = True
            try:
                self._guarded(self._catch_up)
            finally:
                self._pulling = False

    def _catch_up(self) -> None:
        assert self._recorder is not None
        read_stats, is_ours = self._torch._C._cuda_memoryStats, self._recorder.is_ours
        now, epoch_ns = time.monotonic_ns(), time.time_ns()
        before, snapshot, after, cleared = snapshot_between(
            read_stats, len(self._followers), self._snapshot, self._recorder.clear
        )
        self._peaks.clear()
        entries = (entry for trace in snapshot["device_traces"] for entry in reversed(trace))
        latest = next((entry for entry in entries if entry["action"] == "alloc"), ())
        has_stacks = is_ours or "frames" in latest
        facts = {"time_ns": now, "shift_ns": now - epoch_ns, "skips_nothing": is_ours}
        stacks = stack_numbers(BACKWARD if has_stacks else NO_STACK)
        for index, follower in enumerate(self._followers):
            pull = Pull.of(snapshot, index, stacks=stacks, **facts)
            follower.catch_up(pull, native_poll(before[index]), native_poll(after[index]), cleared)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            notices.lacks("torch", error, _NO_HISTORY)
            self.drop_history()
