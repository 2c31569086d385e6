"""What the program asks of PyTorch's allocator that no counter or snapshot tells."""

import inspect
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from memviz.capture.patches import Patches
from memviz.libraries.pytorch._native import Uncompiled
from memviz.libraries.pytorch.live_snapshot import known_no_split

MAX_CALLS = 512

_SETTERS = (
    "_accelerator_setAllocatorSettings",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
)
_SWITCHES = ("_record_memory_history_impl", "_record_memory_history_legacy")


class ProgramCalls:
    """Listens from PyTorch's import on, since a program may make these calls before CUDA starts.

    It tells when the allocator's settings have changed, and of each new pool that never splits.
    """

    def __init__(
        self, torch: Any, on_settings: Callable[[], None], on_pool: Callable[[], None]
    ) -> None:
        self.settings: deque[tuple[int, str]] = deque(maxlen=MAX_CALLS)
        self.saw_cuda_start = not torch.cuda.is_initialized()
        self.records_the_host = False
        """Its last switch of PyTorch's recorder turned on the history of pinned memory."""
        self._tell_settings, self._tell_pool, self._patches = on_settings, on_pool, Patches()
        for name in _SETTERS:
            self._patches.around(torch._C, name, self._on_settings, Uncompiled)
        for name in _SWITCHES:
            self._patches.around(torch.cuda.memory, name, self._on_switch)
        if hasattr(torch.cuda, "MemPool"):
            self._patches.around(torch.cuda.MemPool, "__init__", self._on_pool)

    def stop(self) -> None:
        self._patches.undo()

    def _on_settings(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self.settings.append((time.monotonic_ns(), str(*args, *kwargs.values())))
        self._tell_settings()

    def _on_switch(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = _arguments(original, args, kwargs)
        is_on = given.get("enabled", True) and given.get("record_pinned_host_memory")
        self.records_the_host = bool(is_on)
        return original(*args, **kwargs)

    def _on_pool(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if _arguments(original, args, kwargs).get("no_split"):
            known_no_split.add(tuple(args[0].id))
            self._tell_pool()


def _arguments(function: Any, args: Any, kwargs: Any) -> Mapping[str, Any]:
    """The call's arguments by name. Empty for a wrong call, so PyTorch raises its own error."""
    try:
        return inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {}
