"""PyTorch's one recorder of stacks, for a build that can't be tracked. It is ours only while the
user does not want it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from memviz.capture import notices
from memviz.capture.patches import Patches
from memviz.libraries.pytorch._native import Uncompiled, take_quietly
from memviz.libraries.pytorch.program import ProgramCalls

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
    """PyTorch's compiled snapshot call. Newer versions take a private pool as an argument."""
    take = torch._C._cuda_memorySnapshot
    has_pools = "mempool_id" in inspect.signature(torch.cuda.memory_snapshot).parameters
    return functools.partial(take, None) if has_pools else take


class SharedRecorder:
    def __init__(self, torch: Any, program: ProgramCalls) -> None:
        self._torch, self._program, self._patches = torch, program, Patches()
        self._switching = self._is_ours = False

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
        """The user's trace starts empty, as it would without us."""
        if self._switching:
            return original(*args, **kwargs)
        self._let_go()
        try:
            return original(*args, **kwargs)
        finally:
            self._take_if_free()

    def _take_if_free(self) -> None:
        is_on = self._torch._C._cuda_isHistoryEnabled()
        notices.note(_HOST_ONLY, holds=self._program.records_the_host and not is_on)
        if is_on or self._program.records_the_host:
            return
        self._switch("state", context="state", stacks="python")
        self._is_ours = True

    def _let_go(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._switch(None)

    def _switch(self, enabled: str | None, **options: Any) -> None:
        self._switching, theirs = True, self._program.records_the_host
        try:
            self._torch.cuda.memory._record_memory_history(enabled, **options)
        finally:
            self._switching, self._program.records_the_host = False, theirs
