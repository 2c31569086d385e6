"""The few changes that `fit` makes to a library. A watch makes none."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from memviz.model.traits import Library, libraries


class Controls(Protocol):
    """What a library's `controls.py` has. Each is called only once the library is imported."""

    def out_of_memory_error(self) -> type[BaseException]: ...

    def release_cache(self) -> None: ...

    def capped(self, nbytes: int) -> AbstractContextManager[None]:
        """Limits the pool to `nbytes` on the current device."""


def all_controls() -> Iterator[tuple[Library, Controls]]:
    for library in libraries().values():
        if importlib.util.find_spec(name := f"memviz.libraries.{library.name}.controls"):
            yield library, importlib.import_module(name)
