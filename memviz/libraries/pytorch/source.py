"""PyTorch's CUDA allocator, from the moment that the user's own code starts CUDA."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from memviz.capture import notices
from memviz.capture._native import tell_failures
from memviz.capture.imports import when_imported
from memviz.capture.recorder import RECORDER
from memviz.capture.sampler import SAMPLER
from memviz.capture.source import ReadLevel, SourceOptions, step_listeners
from memviz.devices.default import gpu_is_present
from memviz.libraries.pytorch import steps as pytorch_steps
from memviz.libraries.pytorch._native import Uncompiled
from memviz.libraries.pytorch.allocator import CachingAllocator
from memviz.libraries.pytorch.pinned import PinnedPool
from memviz.libraries.pytorch.program import ProgramCalls
from memviz.model.faults import raise_if_from_a_signal, report_fault
from memviz.model.readings import OPTIMIZER_STEP

_ON_THE_CPU = "There is no GPU, and memviz does not see PyTorch's CPU tensors."

_NO_CACHING = (
    "PyTorch's caching is off, so it keeps no counters, and its tensors are not watched: they "
    "count as outside the pools. Unset PYTORCH_NO_CUDA_MEMORY_CACHING to see them."
)


class _Watching:
    """The sampler empties the queue for it while the main thread is busy elsewhere."""

    libraries = ("pytorch",)
    need: ReadLevel = "counters"

    def __init__(self, options: SourceOptions) -> None:
        self.options, self.endings = options, ExitStack()
        self.allocator: CachingAllocator | None = None
        self.program: ProgramCalls | None = None
        self.pinned: PinnedPool | None = None
        self.is_attached, self.steps = False, 0


_watching: _Watching | None = None
# PyTorch has no way to take these back, so each is given once and serves every watch.
_given: set[str] = set()


def start(options: SourceOptions) -> None:
    global _watching
    _watching = _Watching(options)
    _watching.endings.callback(when_imported("torch", _on_import))


def _on_import() -> None:
    torch = sys.modules["torch"]
    assert _watching is not None
    _program_of(_watching, torch)
    try:
        _watching.endings.callback(pytorch_steps.listen(torch, _on_step))
    except (AttributeError, KeyError) as error:
        notices.lacks("torch", error, "optimiser steps are not marked")
    if torch.cuda.is_initialized():
        _attach()
    elif not hasattr(torch.cuda, "_lazy_call"):
        notices.lacks("torch", "torch.cuda._lazy_call", "it is watched only from the first reading")
    elif "start" not in _given:
        _given.add("start")
        torch.cuda._lazy_call(Uncompiled(_attach))


def _program_of(watching: _Watching, torch: Any) -> ProgramCalls:
    if watching.program is None:
        watching.program = ProgramCalls(
            torch,
            lambda: _tell(CachingAllocator.on_new_settings, "reading PyTorch's settings"),
            lambda: _tell(CachingAllocator.on_new_pool, "following a MemPool"),
        )
        watching.endings.callback(watching.program.stop)
    return watching.program


def _attach() -> None:
    """Called only once the user has started CUDA, since attaching would start it."""
    watching, torch = _watching, sys.modules["torch"]
    if watching is None or watching.is_attached:
        return
    watching.is_attached = True
    try:
        _follow(watching, torch)
        watching.pinned = PinnedPool(torch)
        watching.endings.callback(watching.pinned.stop)
    except Exception as error:
        notices.lacks("torch", error, "its memory counts as outside the pools")


def _follow(watching: _Watching, torch: Any) -> None:
    backend = torch.cuda.get_allocator_backend()
    if backend not in ("native", "cudaMallocAsync"):
        notices.note(_whose_allocator(torch))
        return
    allocator = CachingAllocator(torch, _program_of(watching, torch), is_async=backend != "native")
    watching.endings.callback(allocator.stop)
    allocator.start(watching.options.sites)
    watching.allocator = allocator
    if backend == "native":
        SAMPLER.subscribe(watching)
        watching.endings.callback(SAMPLER.unsubscribe, watching)
    observe = getattr(torch._C, "_cuda_attach_out_of_memory_observer", None)
    if observe is None:
        loss = "an out-of-memory error is seen only at the next reading"
        notices.lacks("torch", "torch._C._cuda_attach_out_of_memory_observer", loss)
    elif backend == "native" and "observer" not in _given:
        _given.add("observer")
        observe(Uncompiled(_on_failure))


def _whose_allocator(torch: Any) -> str:
    of_rmm = getattr(sys.modules.get("rmm.allocators.torch"), "rmm_torch_allocator", None)
    if of_rmm is not None and of_rmm.allocator() is torch._C._cuda_getAllocator():
        return "PyTorch allocates through RMM, so its tensors count in the pool rmm."
    return "PyTorch has a pluggable allocator, whose memory counts as outside the pools."


def failures_so_far() -> dict[str, int]:
    """PyTorch's own count of failed requests on each device."""
    return _watching.allocator.failures_so_far() if _watching and _watching.allocator else {}


def describe_work(device: str) -> dict[str, Any]:
    if (watching := _watching) is None or watching.allocator is None:
        return {}
    training = watching.allocator.describe_training(int(device.partition(":")[2] or 0))
    return {"steps": watching.steps} | ({"training": training} if training else {})


def is_counting() -> bool:
    return _watching is not None and _watching.allocator is not None


def shares_the_drivers_pool() -> bool:
    """Whether PyTorch's figures are those of each device's default stream-ordered pool."""
    return is_counting() and sys.modules["torch"].cuda.get_allocator_backend() == "cudaMallocAsync"


def adjust(options: SourceOptions) -> None:
    assert _watching is not None
    _watching.options = options
    _tell(lambda allocator: allocator.set_detail(options.sites), "changing its detail")


def _on_step() -> None:
    RECORDER.mark(OPTIMIZER_STEP)
    if _watching is not None:
        _watching.steps += 1
    _tell(lambda allocator: allocator.on_step(), "looking at PyTorch after a step")
    for listener in step_listeners:
        listener()


def _on_failure(index: int, segment_bytes: int, allowed_bytes: int, device_free: int) -> None:
    doing = "recording PyTorch's out-of-memory error"
    _tell(
        lambda allocator: allocator.on_failure(index, segment_bytes, device_free, allowed_bytes),
        doing,
    )


def _tell(call: Callable[[CachingAllocator], None], doing: str) -> None:
    if (watching := _watching) is not None and watching.allocator is not None:
        try:
            call(watching.allocator)
        except Exception as error:
            raise_if_from_a_signal(error)
            report_fault(doing, error)
        tell_failures()


def refresh(need: ReadLevel) -> None:
    cuda = sys.modules.get("torch.cuda")
    is_started = getattr(cuda, "is_initialized", bool)()
    notices.note(_ON_THE_CPU, holds=cuda is not None and not is_started and not gpu_is_present())
    if (watching := _watching) is None or not is_started:
        return
    _attach()
    if not _caches(sys.modules["torch"]):
        notices.note(_NO_CACHING)
    _tell(lambda allocator: allocator.refresh(need), "reading PyTorch's counters")
    if watching.pinned is not None:
        watching.pinned.poll()


def _caches(torch: Any) -> bool:
    """Before PyTorch 2.6 only the variable tells."""
    ask = getattr(torch._C, "_cuda_cudaCachingAllocator_is_enabled", None)
    return bool(ask() if ask else "PYTORCH_NO_CUDA_MEMORY_CACHING" not in os.environ)


def stop() -> None:
    global _watching
    watching, _watching = _watching, None
    if watching is not None:
        watching.endings.close()
