"""Attaches the tracker to whichever PyTorch is loaded, with no header and no compiler.

Each address comes from the libraries' own symbol tables, and is checked before it is used.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from memviz.capture._native import allow_tickets
from memviz.capture.background import start_with_no_signals
from memviz.capture.source import is_at_least
from memviz.libraries.process_memory import words_at
from memviz.libraries.pytorch import _native
from memviz.libraries.pytorch.symbols import loaded_library

_NAMESPACE = "N3c104cuda20CUDACachingAllocator"
_ALLOCATOR = f"_Z{_NAMESPACE}9allocatorE"
_METHODS = f"_ZTV{_NAMESPACE}6Native22NativeCachingAllocatorE\0"
_ATTACH = f"_Z{_NAMESPACE}6Native22NativeCachingAllocator27attachAllocatorTraceTrackerESt8function"
_NEXT_NUMBER = "_ZN2at15sequence_number4peekEv"
_THREAD_ID = "_ZN2at14RecordFunction15currentThreadIdEv"
_RUNNING_NODE = "_ZN5torch8autogradL27tls_current_evaluating_nodeE\0"
_WORKSPACE_MAKERS = (
    "_ZN2at4cuda24getCurrentCUDABlasHandleE",
    "_ZN2at4cuda22getCUDABlasLtWorkspaceE",
)
_NODE_WORDS, _SEQUENCE_TO_THREAD = 16, 3
_OF_AN_UNKNOWN_BUILD = (LookupError, OSError, AttributeError, ValueError, struct.error)


class AutogradAddresses(NamedTuple):
    """The addresses of four functions, and the offsets of two fields within a node."""

    next_sequence_number: int
    thread_id: int
    is_grad_enabled: int
    running_node: int
    sequence_offset: int
    thread_offset: int


class Attachment(NamedTuple):
    """Why each part is missing, or None."""

    no_tracker: str | None
    no_autograd: str | None = None
    no_workspaces: str | None = None


@functools.cache
def attach(torch: Any) -> Attachment:
    """PyTorch has no way to detach, so it is done once and serves every watch."""

    def reason_against(step: Callable[[Any], None]) -> str | None:
        try:
            step(torch)
        except _OF_AN_UNKNOWN_BUILD as error:
            return str(error)
        return None

    if (reason := reason_against(_attach_tracker)) is not None:
        return Attachment(reason)
    return Attachment(None, reason_against(_find_autograd), reason_against(_find_workspaces))


def tells_pools(torch: Any) -> bool:
    return is_at_least(torch.__version__, 2, 8)


def _path(torch: Any, name: str) -> str:
    return os.path.join(os.path.dirname(torch.__file__), "lib", f"lib{name}.so")


def _attach_tracker(torch: Any) -> None:
    if not allow_tickets():
        raise LookupError(f"memviz does not know the frames of Python {sys.version.split()[0]}")
    with loaded_library(_path(torch, "c10_cuda")) as library:
        (allocator,) = words_at(library.exported(_ALLOCATOR))
        method, table = (library.hidden(name, _ALLOCATOR) for name in (_ATTACH, _METHODS))
    (methods,) = words_at(allocator)
    if not 0 <= methods - table.address < table.size:
        raise LookupError("its allocator is not the native one")
    if method.address not in words_at(table.address, table.size // 8):
        raise LookupError("its allocator's methods are not where its symbols say")
    _native.attach_tracker(method.address, allocator, tells_pools(torch), _landmarks(torch))


def _landmarks(torch: Any) -> tuple[object, ...]:
    """The code objects that the tracker looks for, in the order of frames.h and _origins.pxi."""
    module, optimizer = torch.nn.Module, torch.optim.Optimizer
    parallel = torch.nn.parallel.DistributedDataParallel
    functions = (
        torch.autograd.graph._engine_run_backward,
        module._wrapped_call_impl,
        optimizer.profile_hook_step(lambda: None),
        module._apply,
        getattr(optimizer.load_state_dict, "__wrapped__", optimizer.load_state_dict),
        getattr(parallel, "_pre_forward", parallel.__init__),
    )
    return tuple(function.__code__ for function in functions)


def _find_autograd(torch: Any) -> None:
    with loaded_library(_path(torch, "c10")) as library:
        is_grad_enabled = library.exported("_ZN3c108GradMode10is_enabledEv")
    with loaded_library(_path(torch, "torch_cpu")) as library:
        next_number, thread_id = map(library.exported, (_NEXT_NUMBER, _THREAD_ID))
        variable = library.hidden(_RUNNING_NODE, _NEXT_NUMBER)
    # It holds the function that gives the address of the calling thread's own.
    (running_node,) = words_at(variable.address)
    if variable.size != 8 or not 0 < variable.address - running_node < 2**31:
        raise LookupError("its running autograd node is kept in an unknown way")
    offset = 8 * _on_a_new_thread(lambda: _word_of_sequence_number(torch, thread_id))
    functions = next_number, thread_id, is_grad_enabled, running_node
    _native.use_autograd(AutogradAddresses(*functions, offset, offset + 8 * _SEQUENCE_TO_THREAD))


def _word_of_sequence_number(torch: Any, thread_id: int) -> int:
    node = torch.empty(0, device="cpu", requires_grad=True).clone().grad_fn
    node._set_sequence_nr(number := 0x6D656D76697A)
    words = words_at(words_at(id(node) + object.__basicsize__)[0], _NODE_WORDS)
    own_id = ctypes.CFUNCTYPE(ctypes.c_uint64)(thread_id)()
    if number not in words or words[words.index(number) + _SEQUENCE_TO_THREAD] != own_id:
        raise LookupError("its autograd nodes have an unknown layout")
    return words.index(number)


def _on_a_new_thread(work: Callable[[], int]) -> int:
    """A new thread has none of the program's modes, and uses none of its autograd numbers."""
    outcome: list[int | Exception] = []
    done = threading.Event()

    def run() -> None:
        try:
            outcome.append(work())
        except Exception as error:
            outcome.append(error)
        done.set()

    try:
        start_with_no_signals(run)
    except RuntimeError as error:
        raise LookupError(error) from None
    if not done.wait(10) or isinstance(outcome[0], Exception):
        raise LookupError(f"no autograd node could be made {outcome}")
    return outcome[0]


def _find_workspaces(torch: Any) -> None:
    with loaded_library(_path(torch, "torch_cuda")) as library:
        found = [symbol for name in _WORKSPACE_MAKERS for symbol in library.exported_like(name)]
    if not found:
        raise LookupError("no function that makes a workspace is exported")
    _native.use_workspace_makers(found)
