"""Finds the user's own line in a stack from another machine, whose folders we can only guess at."""

import functools
import re

from memviz.model.sites import NO_SITE, Frame, Site, Stack

# How good a site a file makes, best first.
_USER, _TYPED, _LIBRARY, _FOUNDATION, _GENERATED, _NATIVE = range(6)

_RANKS = (
    (_NATIVE, r"^(\?\?|<invalid>|<unwind unsupported>)?$"),
    (_NATIVE, r"\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inc|s|so[.\d]*|dll)$"),
    (_FOUNDATION, r"(^|/)(site|dist)-packages/(torch|triton|numpy|ipython|ipykernel)/"),
    (_LIBRARY, r"(^|/)(site|dist)-packages/"),
    # PyTorch built in its own checkout
    (_FOUNDATION, r"(^|/)torch/(_\w+|nn|autograd|optim|cuda|amp|fx|distributed|utils)/"),
    (_FOUNDATION, r"(^|/)torch/(_\w+|functional|serialization|storage|overrides)\.py$"),
    # The standard library, and scripts such as torchrun
    (_FOUNDATION, r"^<frozen |/lib(64)?/python\d[\d.t]*/|/(runpy|threading)\.py$|/bin/[^/.]+$"),
    (_FOUNDATION, r"^[a-z]:/(.*/)?(python[^/]*|\w*conda\d*|miniforge\d*|envs/[^/]+)/lib/"),
    (_USER, r"^<(stdin|console|python-input|ipython-input)"),
    (_GENERATED, r"^<|/torchinductor_[^/]*/"),
)


@functools.lru_cache(maxsize=8192)
def _rank(file: str) -> int:
    path = file[-1024:].replace("\\", "/").lower()
    return next((rank for rank, pattern in _RANKS if re.search(pattern, path)), _USER)


def is_python(frame: Frame) -> bool:
    return frame[1] > 0 and _rank(frame[0]) != _NATIVE


def stack_from(frames: tuple[Frame, ...]) -> Stack:
    """The source is not looked up: a file of that name here may be another file."""
    site, best = NO_SITE, _NATIVE
    # `python -c` gives its program the name that generated code has.
    is_typed = next((f[0] for f in reversed(frames) if is_python(f)), None) == "<string>"
    for file, line, function in frames:
        is_own = is_typed and file == "<string>" and not function.startswith(("__init", "__create"))
        if line > 0 and (rank := _TYPED if is_own else _rank(file)) < best:
            site, best = Site(f"{file}:{line}", function), rank
            if rank == _USER:
                break
    return Stack(site, frames)
