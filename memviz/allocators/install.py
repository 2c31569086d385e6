"""Makes an allocator CuPy's or NumPy's."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from memviz.allocators._native import CupyRoute, Engine, NumpyRoute
from memviz.devices.cuda import load_cupy
from memviz.model.errors import OutOfMemoryError

A = TypeVar("A", bound=Engine)

_installed: dict["Installation[Any]", Callable[[], None]] = {}


class Installation(Generic[A]):
    """Is in force from the moment it is made. Leaving a `with` block on it ends it.

    It keeps its allocator alive, except while a later one of the same `role` covers it. So when
    a cell makes and installs its pool again, the old pool goes once nothing else refers to it.
    """

    def __init__(self, allocator: A, role: object) -> None:
        self._allocator = weakref.ref(allocator, lambda _: self.__exit__())
        self._role = role
        self._kept: A | None = allocator
        self._entered: A | None = None
        on_gpu = allocator._shards[0].cuda_index >= 0
        _installed[self] = _into_cupy(allocator) if on_gpu else _into_numpy(allocator)
        _keep_the_uncovered()

    def __enter__(self) -> A:
        allocator = self._entered = self._allocator()
        if allocator is None or self not in _installed:
            raise RuntimeError("This installation has ended. Call install() again.")
        return allocator

    def __exit__(self, *error: object) -> None:
        undo = _installed.pop(self, None)
        if undo is not None:
            _keep_the_uncovered()
            undo()
        self._kept = self._entered = None

    def __repr__(self) -> str:
        return f"<{self._allocator()!r}, installed>" if self in _installed else "<uninstalled>"


def _keep_the_uncovered() -> None:
    roles = set()
    for installation in reversed(_installed.copy()):
        installation._kept = None if installation._role in roles else installation._allocator()
        roles.add(installation._role)


def uninstall(allocator: Engine) -> None:
    for installation in _installed.copy():
        if installation._allocator() is allocator:
            installation.__exit__()


def _into_numpy(allocator: Engine) -> Callable[[], None]:
    from memviz.capture import _native

    route = NumpyRoute(allocator)
    _native.add_route(route)
    return functools.partial(_native.remove_route, route)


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
