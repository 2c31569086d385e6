"""What a watch can't see, for its user to know."""

import logging
import sys
import warnings
from typing import Any

_OPAQUE = {
    "tensorflow": "TensorFlow",
    "mxnet": "MXNet",
    "paddle": "PaddlePaddle",
    "onnxruntime": "ONNX Runtime",
    "pycuda": "PyCUDA",
    "taichi": "Taichi",
    "tensorrt": "TensorRT",
}

_standing: dict[str, None] = {}
_warned: set[str] = set()


def note(text: str, holds: bool = True) -> None:
    """Stands in the summary until the watch stops, or it no longer `holds`."""
    if holds:
        _standing[text] = None
    else:
        _standing.pop(text, None)


def withdraw(beginning: str) -> None:
    for text in _standing.copy():
        if text.startswith(beginning):
            note(text, holds=False)


def warn(text: str) -> None:
    """A note that is also a warning, once in a process."""
    note(text)
    if text not in _warned:
        _warned.add(text)
        try:
            warnings.warn(f"memviz: {text}", RuntimeWarning, stacklevel=2)
        except RuntimeWarning:  # under `-W error`, which must not reach an allocation
            logging.getLogger("memviz").warning(text)


def lacks(library: str, what: object, loss: str) -> None:
    """`what` is a name that this version of a library does not have, or the error from a call."""
    module: Any = sys.modules.get(library)
    version = f"{library} {getattr(module, '__version__', '')}".strip()
    if isinstance(what, BaseException):
        standing = _standing.copy()
        if not any(text.startswith(version) and text.endswith(f"{loss}.") for text in standing):
            warn(f"{version} did not answer as memviz expects ({what!r:.200}), so {loss}.")
    else:
        warn(f"{version} has no {what}, so {loss}.")


def current(*, watches_a_gpu: bool, has_started_cuda: bool) -> tuple[str, ...]:
    notes = list(_standing.copy())
    if has_started_cuda and not watches_a_gpu:
        notes.append("The program has started CUDA, but its GPU libraries were not watched.")
    names = [name for module, name in _OPAQUE.items() if sys.modules.get(module) is not None]
    if names and watches_a_gpu:
        notes.append(
            f"memviz can't see into {' or '.join(names)}. Any GPU memory that "
            f"{'it holds' if len(names) == 1 else 'they hold'} counts as outside the pools."
        )
    return tuple(notes)


def clear() -> None:
    _standing.clear()
