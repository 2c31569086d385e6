"""Makes an allocator CuPy's or NumPy's."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from memviz.allocators._engine import Engine
from memviz.allocators._lease import CupyRoute, NumpyRoute
from memviz.core.errors import OutOfMemoryError
from memviz.devices.driver import load_cupy

A = TypeVar("A", bound=Engine)

_installed: dict["Installation[Any]", Callable[[], None]] = {}


class Installation(Generic[A]):
    """Is in force from the moment it is made. Leaving a `with` block on it ends it."""

    def __init__(self, allocator: A) -> None:
        self._allocator = allocator
        on_gpu = allocator._shards[0].cuda_index >= 0
        _installed[self] = _into_cupy(allocator) if on_gpu else _into_numpy(allocator)

    def __enter__(self) -> A:
        return self._allocator

    def __exit__(self, *error: object) -> None:
        undo = _installed.pop(self, None)
        if undo is not None:
            undo()

    def __repr__(self) -> str:
        state = "installed" if self in _installed else "no longer installed"
        return f"<{self._allocator!r}, {state}>"


def uninstall(allocator: Engine) -> None:
    for installation in _installed.copy():
        if installation._allocator is allocator:
            installation.__exit__()


def _into_numpy(allocator: Engine) -> Callable[[], None]:
    from memviz.hooks import _numpy_handler

    route = NumpyRoute(allocator)
    _numpy_handler.add_route(route)
    return functools.partial(_numpy_handler.remove_route, route)


def _into_cupy(allocator: Engine) -> Callable[[], None]:
    route = CupyRoute(allocator, load_cupy(), _error_for_cupy())
    route.push(False)
    return route.remove


@functools.cache
def _error_for_cupy() -> type:
    """Both our error and CuPy's, since CuPy and its users catch theirs to recover."""
    return type(
        "OutOfMemoryError",
        (OutOfMemoryError, load_cupy().cuda.memory.OutOfMemoryError),
        {
            "__module__": "memviz",
            "__init__": MemoryError.__init__,
            "__reduce__": lambda error: (OutOfMemoryError, error.args),
        },
    )
