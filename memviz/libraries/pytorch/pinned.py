"""PyTorch's pool of pinned host memory, which has only counters."""

from collections.abc import Callable
from typing import Any

from memviz.capture import notices
from memviz.capture.locks import fork_safe_lock
from memviz.capture.patches import Patches
from memviz.capture.polling import Meter, Poll
from memviz.capture.recorder import RECORDER, Pool
from memviz.libraries.pytorch._native import Uncompiled
from memviz.libraries.pytorch.stats import pinned_poll, pinned_unknown, tells_pinned_use

_LOSS = "its pinned host memory is not shown"

_pool = Pool("pytorch-pinned", "counters", library="pytorch", shown_when_idle=False)
RECORDER.add_pool(_pool)


class PinnedPool:
    def __init__(self, torch: Any) -> None:
        self._torch, self._tells_use = torch, tells_pinned_use(torch.__version__)
        self._ledger, self._lock = _pool.ledger_on("host"), fork_safe_lock()
        self._meter: Meter | None = None
        self._patches = Patches()
        if not hasattr(torch._C, "_cuda_hostMemoryStats"):
            notices.lacks("torch", "torch.cuda.host_memory_stats", _LOSS)
        elif (first := self._read()) is not None:
            self._meter = Meter(first)
            self._write(self._meter)
            name = "_cuda_resetAccumulatedHostMemoryStats"
            self._patches.around(torch._C, name, self._around_reset, Uncompiled)

    def stop(self) -> None:
        self._patches.undo()

    def _around_reset(self, reset: Callable[[], None]) -> None:
        with self._lock:
            self.poll()
            reset()
            if self._meter is not None:
                self._meter.totals_were_reset()

    def poll(self) -> None:
        with self._lock:
            if (meter := self._meter) and (poll := self._read()) and meter.take(poll):
                self._write(meter)

    def _read(self) -> Poll | None:
        try:
            return pinned_poll(self._torch._C._cuda_hostMemoryStats(), self._tells_use)
        except Exception as error:
            notices.lacks("torch", error, _LOSS)
            self._meter = None
            return None

    def _write(self, meter: Meter) -> None:
        note = "this version of PyTorch does not tell how much of it is in use"
        _pool.facts["host"] = {
            "polled": True,
            "unknown": pinned_unknown(self._tells_use),
            "lower_bounds": meter.lower_bounds(self._ledger.counters),
            "notes": () if self._tells_use else (note,),
        }
        meter.write(self._ledger)
