"""PyTorch's one history recorder, which is ours only while the user does not want it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from memviz.capture import notices
from memviz.capture.patches import Patches
from memviz.libraries.pytorch._native import Uncompiled, take_quietly
from memviz.libraries.pytorch.program import ProgramCalls

HISTORY_ENTRIES = 100_000

_SWITCHES = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")
_NEEDED = (_SWITCHES[0], "_cuda_isHistoryEnabled", "_cuda_memorySnapshot")
_HOST_ONLY = (
    "The program has PyTorch record only pinned memory, and that turns off the history of the GPU. "
    "So its new blocks there have no sites. Pass record_cuda=True to get both."
)


def what_is_missing(torch: Any) -> str | None:
    if not hasattr(torch.cuda.memory, "_record_memory_history"):
        return "torch.cuda.memory._record_memory_history"
    return next((f"torch._C.{name}" for name in _NEEDED if not hasattr(torch._C, name)), None)


def snapshot_call(torch: Any) -> Callable[[], Any]:
    """With no Python code in it. Its argument came with private pools."""
    take = torch._C._cuda_memorySnapshot
    has_pools = "mempool_id" in inspect.signature(torch.cuda.memory_snapshot).parameters
    return functools.partial(take, None) if has_pools else take


def segments_call(torch: Any) -> Callable[[], Any] | None:
    """None if this version always copies the history too."""
    if "include_traces" not in inspect.signature(torch.cuda.memory_snapshot).parameters:
        return None
    return functools.partial(torch.cuda.memory_snapshot, include_traces=False)


class SharedRecorder:
    """`around_change` is given the user's own calls to switch the recorder, to make."""

    def __init__(
        self, torch: Any, program: ProgramCalls, around_change: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self._torch, self._around_change, self._patches = torch, around_change, Patches()
        self._program = program
        self._switching = self.is_ours = False
        self.clear: Callable[[], object] | None = None
        """Empties the history, with no Python code. None while it is the user's."""
        self._last_call: Callable[[], object] | None = None

    def start(self) -> None:
        for name in _SWITCHES:
            self._patches.around(self._torch._C, name, self._on_switch, Uncompiled)
        # PyTorch does not say whether it records the host, but its trace of that is empty if not.
        if not self._torch._C._cuda_isHistoryEnabled():
            trace = take_quietly(snapshot_call(self._torch)).get("host_traces")
            self._program.records_the_host |= bool(trace)
        self._take_if_free()

    def stop(self, *, usable: bool = True) -> None:
        try:
            if usable:
                self._let_go()
        finally:
            self._patches.undo()

    def _on_switch(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(original, *args, **kwargs)
        if self._switching:
            self._last_call = call
            return call()
        return self._around_change(functools.partial(self._hand_over, call))

    def _hand_over(self, call: Callable[[], Any]) -> Any:
        """The user's trace starts empty, as it would without us."""
        self._let_go()
        try:
            return call()
        finally:
            self._take_if_free()

    def _take_if_free(self) -> None:
        is_on = self._torch._C._cuda_isHistoryEnabled()
        notices.note(_HOST_ONLY, holds=self._program.records_the_host and not is_on)
        if is_on or self._program.records_the_host:
            return
        options = {"context": "alloc", "stacks": "python", "max_entries": HISTORY_ENTRIES}
        record = getattr(self._torch.cuda.memory, "_record_memory_history_impl", None)
        can_clear = record and "clear_history" in inspect.signature(record).parameters
        self._switch("all", **options, **{"clear_history": True} if can_clear else {})
        self.is_ours, self.clear = True, self._last_call if can_clear else None

    def _let_go(self) -> None:
        if self.is_ours:
            self.is_ours, self.clear = False, None
            self._switch(None)

    def _switch(self, enabled: str | None, **options: Any) -> None:
        self._switching, theirs = True, self._program.records_the_host
        try:
            self._torch.cuda.memory._record_memory_history(enabled, **options)
        finally:
            self._switching, self._program.records_the_host = False, theirs
