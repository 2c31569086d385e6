"""Runs a callback once a module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from memviz.capture.background import Repeater
from memviz.model.faults import report_fault


def when_imported(name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Calls back now if the module is there already. Gives a function that cancels."""
    if sys.modules.get(name) is None:
        return ImportHook(name, callback).cancel
    if not _is_under_way(name):
        _call(name, callback)
        return lambda: None

    def look() -> None:
        if not _is_under_way(name):
            waiting.stop()
            if name in sys.modules:
                _call(name, callback)

    # On another thread, which may be waiting for an import of ours.
    (waiting := Repeater(0.005, look, f"waiting for {name}")).start()
    return waiting.stop


def _is_under_way(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))


def _call(name: str, callback: Callable[[], None]) -> None:
    try:
        callback()
    except Exception as error:
        report_fault(f"starting to watch {name}", error)


class ImportHook(Loader):
    """A finder that lets the others find the module, and stands in as its loader."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback
        self._loader: Loader | None = None
        self._searching = False
        sys.meta_path.insert(0, self)

    def __getattr__(self, name: str) -> Any:
        """For `pkgutil.get_data` and the like, which ask the loader of a spec."""
        return getattr(vars(self).get("_loader"), name)

    def cancel(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        assert self._loader is not None
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self in sys.meta_path:
            self.cancel()
            _call(self._name, self._callback)
