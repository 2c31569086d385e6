"""Which part of a training job a stack is from, and which library's frame tells most about it."""

import re
from collections.abc import Callable

from memviz.model.labels import Role
from memviz.model.readings import PoolReading
from memviz.model.sites import (
    BACKWARD_FRAME,
    BACKWARD_PASS,
    MAX_FRAMES_KEPT,
    NO_SITE,
    Frame,
    Stack,
    is_cell,
    shorten,
)

LOAD, FORWARD, BACKWARD, OPTIMISER, OTHER = "load", "forward", "backward", "optimiser", "other"
LIKELY_ROLES = {
    LOAD: Role.PARAMETER,
    FORWARD: Role.ACTIVATION,
    BACKWARD: Role.GRADIENT,
    OPTIMISER: Role.OPTIMIZER_STATE,
}

_LOADING = frozenset(
    {"_apply", "from_pretrained", "from_config", "load_state_dict", "reset_parameters", "load_file"}
    | {"set_module_tensor_to_device", "load_checkpoint_in_model", "inject_adapter"}
    | {"get_peft_model", "_cast_adapter_dtype"}
)
# Loaders' worker threads have none of those functions in their stacks.
_LOADERS = re.compile(
    r"/(torch/serialization|torch/nn/parameter|safetensors/\w+|(transformers|diffusers)/.*load\w*)\.py$"
)
# A file of PyTorch's, installed or in a checkout. A user's folder may be named `torch` too.
_OF_PYTORCH = re.compile(
    r"-packages/torch/|/torch/(_\w+\.py$|(_\w+|nn|autograd|cuda|amp|fx|distributed|utils)/)"
)
_PLUMBING = ("torch/", "triton/", "numpy/", "cupy/", "cupyx/", "ipykernel/", "IPython/")


def _path(frame: Frame) -> str:
    return "/" + frame[0].replace("\\", "/")


def _function(frame: Frame) -> str:
    return frame[2].rpartition(".")[2]


def is_of_pytorch(frame: Frame) -> bool:
    return _OF_PYTORCH.search(_path(frame)) is not None


def is_module_call(frame: Frame) -> bool:
    return _function(frame) == "_call_impl" and "/torch/nn/" in _path(frame)


def _is_backward_call(frame: Frame) -> bool:
    return _function(frame) == "backward" and "/torch/autograd/" in _path(frame)


def phase_of(stack: Stack, stackless_is_backward: bool) -> str:
    """In a PyTorch trace that has stacks, a block with none is from the autograd engine."""
    label, frames = stack.site.label, stack.frames
    if label == BACKWARD_PASS.label or BACKWARD_FRAME in frames:
        return BACKWARD
    if label == NO_SITE.label and stackless_is_backward:
        return BACKWARD
    python = [frame for frame in frames if frame[0].endswith(".py")]
    if any(map(_is_backward_call, python)):
        return BACKWARD
    has_its_start = 0 < len(frames) < MAX_FRAMES_KEPT and frames[-1] in python[-1:]
    if has_its_start and is_of_pytorch(frames[-1]):
        return BACKWARD  # its thread began in C++
    # A closure runs the model inside the optimiser's step, so the innermost sign decides.
    for frame in python:
        path, function = _path(frame), _function(frame)
        if "/torch/optim/" in path or (function == "step" and "optim" in path.rpartition("/")[2]):
            return OPTIMISER
        if is_module_call(frame) or path.endswith("/torch/nn/functional.py"):
            return FORWARD
        is_layer = function == "__init__" and "/torch/nn/" in path
        if function in _LOADING or is_layer or _LOADERS.search(path):
            return LOAD
    return OTHER


def library_frame(stack: Stack) -> Frame | None:
    """The innermost frame of a library above the array library, or else of that one itself."""
    installed = [f for f in stack.frames if f[0].endswith(".py") and "-packages/" in _path(f)]
    for frame in installed:
        if not _path(frame).rpartition("-packages/")[2].startswith(_PLUMBING):
            return frame
    return next((f for f in installed if _function(f) == "forward"), next(iter(installed), None))


def describe(frame: Frame) -> str:
    if frame == BACKWARD_FRAME:
        return BACKWARD_PASS.label
    if is_cell(frame):
        return f"{frame[0]}, line {frame[1]} in {frame[2]}".removesuffix(" in <module>")
    return f"{shorten(f'{frame[0]}:{frame[1]}')} in {frame[2]}"


def stackless_is_backward(pool: PoolReading, stack_of: Callable[[int], Stack]) -> bool:
    """Whether blocks with no stack are the backward pass's: true if other blocks do have one."""
    made = (row.stack for row in pool.stacks if row.allocations and pool.traits.has_autograd)
    return len({stack_of(stack).site == NO_SITE for stack in made}) == 2
