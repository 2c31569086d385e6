"""PyTorch's allocator once CUDA has started: by its tracker if that can be trusted, or by polls."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from memviz.capture import notices
from memviz.capture._native import BACKWARD, EARLIER, NO_STACK, current_stack
from memviz.capture.budget import Budget
from memviz.capture.locks import fork_safe_lock
from memviz.capture.patches import Patches
from memviz.capture.polling import Meter, Poll
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.source import ReadLevel, is_at_least
from memviz.devices.libcuda import beside_captures
from memviz.libraries.pytorch import binary, live_snapshot
from memviz.libraries.pytorch import recorder as pytorch_recorder
from memviz.libraries.pytorch._native import Uncompiled, take_quietly
from memviz.libraries.pytorch.device import Device
from memviz.libraries.pytorch.owners import FAILURES
from memviz.libraries.pytorch.program import ProgramCalls
from memviz.libraries.pytorch.recorder import SharedRecorder
from memviz.libraries.pytorch.rejections import last_rejection
from memviz.libraries.pytorch.stats import ASYNC_UNKNOWN, async_poll, native_poll
from memviz.libraries.pytorch.tracking import Tracking
from memviz.model.faults import raise_if_from_a_signal

_RESETS = {
    "_cuda_resetPeakMemoryStats": Meter.peaks_were_reset,
    "_accelerator_resetPeakStats": Meter.peaks_were_reset,
    "_cuda_resetAccumulatedMemoryStats": Meter.totals_were_reset,
    "_accelerator_resetAccumulatedStats": Meter.totals_were_reset,
}
_BY_COUNTERS = (
    "So its pools are watched by their counters. Lines come from a snapshot at each summary and "
    "failure, and there are no layers. PyTorch's own wheels have all that memviz needs."
)

_pool = Pool("pytorch", library="pytorch", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)


def _settings_in_environment() -> str:
    return " ".join(os.environ.get(f"PYTORCH_{part}ALLOC_CONF", "") for part in ("", "CUDA_"))


class CachingAllocator:
    def __init__(self, torch: Any, program: ProgramCalls, *, is_async: bool) -> None:
        self._program, self._last_rejection = program, 0
        self._torch, self._is_async, self._process = torch, is_async, os.getpid()
        self._lock, self._patches = fork_safe_lock(), Patches()
        self._tracking: Tracking | None = None
        self._recorder: SharedRecorder | None = None
        self._sites = self._is_busy = self._stopped = False
        self._has_snapshots, self._failure_budget = not is_async, Budget(*FAILURES)
        facts: dict[str, Any] = {}
        if is_async:
            note = "the cudaMallocAsync backend tells only its totals"
            facts = {"unknown": ASYNC_UNKNOWN, "notes": (note,)}
        count = torch._C._cuda_getDeviceCount()
        self._devices = [Device(_pool, n, self._read(n), **facts) for n in range(count)]

    def start(self, sites: bool) -> None:
        with self._lock:
            self._sites = sites
            for name, forget in _RESETS.items():
                around = functools.partial(self._around_reset, forget)
                self._patches.around(self._torch._C, name, around, Uncompiled)
            self._patches.around(
                self._torch._C, "_cuda_setMemoryFraction", self._around_cap, Uncompiled
            )
            with self._turn():
                self._start_tracking()
            for device in self._devices:
                device.set_limit(self._ask_for_limit(device))

    def _start_tracking(self) -> None:
        if self._is_async:
            self._count_only()
            return
        if not hasattr(self._torch._C, "_cuda_memorySnapshot"):
            self._has_snapshots = False
            notices.lacks("torch", "torch._C._cuda_memorySnapshot", "only its counters are watched")
            self._count_only()
            return
        attachment = binary.attach(self._torch)
        if attachment.no_tracker is not None:
            self._go_without_tracker(attachment.no_tracker)
            return
        for reason, loss in (
            (attachment.no_autograd, "blocks of the backward pass have no forward line or layer"),
            (attachment.no_workspaces, "cuBLAS's workspaces have the role of a tensor"),
        ):
            if reason is not None:
                notices.warn(f"In torch {self._torch.__version__}, {reason}, so {loss}.")
        self._tracking = Tracking(self._torch, self._devices, self._read, self._program.settings)
        self._tracking.start(self._sites)
        if not binary.tells_pools(self._torch):
            for name in ("_cuda_endAllocateCurrentStreamToPool", "_cuda_endAllocateToPool"):
                self._patches.around(self._torch._C, name, self._around_private_pool, Uncompiled)
            graph = self._torch.cuda.CUDAGraph
            self._patches.around(graph, "capture_end", self._around_private_pool)

    def _go_without_tracker(self, reason: str) -> None:
        version = self._torch.__version__
        notices.warn(f"memviz can't track torch {version}: {reason}. {_BY_COUNTERS}")
        tracking, self._tracking = self._tracking, None
        if tracking is not None:
            tracking.stop()
        self._count_only()
        self._suit_recorder()

    def _count_only(self) -> None:
        for device in self._devices:
            device.meter.take(self._read(device.index))
            device.count_only()
            device.publish()

    def _suit_recorder(self) -> None:
        """With no tracker, a snapshot has stacks only if PyTorch's recorder is on."""
        if self._sites and self._recorder is None and self._has_snapshots:
            if missing := pytorch_recorder.what_is_missing(self._torch):
                notices.lacks("torch", missing, "its blocks have no lines")
            else:
                self._recorder = SharedRecorder(self._torch, self._program)
                self._recorder.start()
        elif not self._sites and self._recorder is not None:
            recorder, self._recorder = self._recorder, None
            recorder.stop()

    @contextmanager
    def _turn(self) -> Iterator[bool]:
        """Tells whether the caller may go on. A forked child can't use CUDA, and a finaliser may
        run in the middle of another turn. Any error in a turn ends the tracking."""
        with self._lock:
            if self._stopped or self._is_busy or os.getpid() != self._process:
                yield False
                return
            try:
                self._is_busy = True
                yield True
            except Exception as error:
                raise_if_from_a_signal(error)
                if self._tracking is None:
                    raise
                self._go_without_tracker(f"{error}"[:200] or repr(error))
            finally:
                self._is_busy = False

    def set_detail(self, sites: bool) -> None:
        with self._turn() as is_free:
            self._sites = sites
            if is_free and self._tracking is not None:
                self._tracking.set_detail(sites)
            elif is_free:
                self._suit_recorder()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._patches.undo()
            if self._tracking is not None:
                self._tracking.stop()
            if self._recorder is not None:
                self._recorder.stop(usable=os.getpid() == self._process)

    def refresh(self, need: ReadLevel) -> None:
        with self._turn() as is_free:
            if not is_free:
                return
            if self._tracking is not None:
                self._tracking.refresh(need)
                if not hasattr(self._torch._C, "_cuda_attach_out_of_memory_observer"):
                    self._tracking.record_failures()
            else:
                for device in self._devices:
                    device.take(self._read(device.index))
                if need == "history":
                    self._look_at_blocks()
            self._explain_rejection()

    def _look_at_blocks(self) -> None:
        """With no tracker, takes the blocks from a snapshot. They hold until a counter changes."""
        wanted = [d for d in self._devices if d.source == "polls" and not d.is_idle]
        if not (wanted and self._has_snapshots):
            return
        try:
            snapshot = take_quietly(pytorch_recorder.snapshot_call(self._torch))
            stacks = live_snapshot.stack_numbers(EARLIER if self._sites else NO_STACK)
            for device in wanted:
                device.restate(live_snapshot.state_in(snapshot, device.index, stacks))
        except Exception as error:
            self._has_snapshots = False
            notices.lacks("torch", error, "it has no buckets or lines")

    def _explain_rejection(self) -> None:
        """Describes a request that throw_on_cudamalloc_oom rejected, which only its error shows."""
        rejected = [device for device in self._devices if device.rejections]
        found = last_rejection() if rejected else None
        if found is not None and found.error_id != self._last_rejection:
            self._last_rejection = found.error_id
            stack = found.stack if self._sites else NO_STACK
            rejected[-1].add_counted_failure(found.segment_bytes, stack, -1)

    def on_step(self) -> None:
        if (tracking := self._tracking) and tracking.owners and os.getpid() == self._process:
            tracking.owners.after_step()

    def on_failure(self, index: int, segment_bytes: int, device_free: int, allowed: int) -> None:
        """With no cap, PyTorch gives the device's size as what is `allowed`."""
        stack, device = current_stack(), self._devices[index]
        with self._turn() as is_free:
            if not is_free:
                return
            device.set_limit(allowed * (allowed < self._total_bytes(index)))
            device.take(self._read(index))
            if self._tracking is not None:
                self._tracking.record_failures()
                return
            if self._failure_budget.allows():
                with self._failure_budget.spending():
                    self._look_at_blocks()
            is_backward = stack == NO_STACK and self._sites
            device.add_counted_failure(
                segment_bytes, BACKWARD if is_backward else stack, device_free
            )

    def describe_training(self, index: int) -> dict[str, int] | None:
        owners = self._tracking.owners if self._tracking else None
        return owners.describe_training(index) if owners else None

    def failures_so_far(self) -> dict[str, int]:
        return {device.name: device.meter.totals.get("failures", 0) for device in self._devices}

    def on_new_settings(self) -> None:
        with self._turn() as is_free:
            if is_free and self._tracking is not None:
                self._tracking.settings_changed()

    def on_new_pool(self) -> None:
        with self._turn() as is_free:
            if is_free and self._tracking is not None:
                self._tracking.pools_changed()

    def _around_private_pool(self, end: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Before PyTorch 2.8, only a snapshot tells which segments are a private pool's."""
        if self._tracking is not None:
            self._tracking.has_private_pools_to_find = True
        return end(*args, **kwargs)

    def _ask_for_limit(self, device: Device) -> int | None:
        """Reads the cap once; `_around_cap` sees later changes. PyTorch can't report it before 2.6,
        and before 2.11 the call may switch to the device, and so create a context there."""
        torch, guard = self._torch, nullcontext()
        if not is_at_least(torch.__version__, 2, 11):
            if self._program.saw_cuda_start and "memory_fraction" not in _settings_in_environment():
                return 0
            if device.is_idle:
                return None
            guard = torch.cuda.device(device.index)
        try:
            with guard:
                return self._limit_of(torch._C._cuda_getMemoryFraction(device.index), device.index)
        except (AttributeError, RuntimeError):
            return None

    def _limit_of(self, fraction: float, index: int) -> int:
        if fraction >= 1:
            return 0
        return max(round(fraction * self._total_bytes(index)), 1)

    def _total_bytes(self, index: int) -> int:
        return int(self._torch.cuda.get_device_properties(index).total_memory)

    def _around_cap(self, change: Callable[[float, int], Any], fraction: float, index: int) -> Any:
        result = change(fraction, index)
        with self._turn() as is_free:
            if is_free and index in range(len(self._devices)):
                self._devices[index].set_limit(self._limit_of(fraction, index))
        return result

    def _around_reset(
        self, forget: Callable[[Meter], None], reset: Callable[[int], Any], index: int
    ) -> Any:
        with self._lock:
            with self._turn() as is_free:
                if is_free := is_free and index in range(len(self._devices)):
                    self._devices[index].take(self._read(index))
            result = reset(index)
            if is_free:
                forget(self._devices[index].meter)
            return result

    def _read(self, index: int) -> Poll:
        with beside_captures() if self._is_async else nullcontext():
            stats = self._torch._C._cuda_memoryStats(index)
        return async_poll(stats) if self._is_async else native_poll(stats)
