"""Starts memviz in a Python that goes on to import a watched library, or memviz itself.

`memviz-autostart.pth` imports this as Python starts, and only if a variable asks for memviz. It
stands outside the package, so that a process that uses no such library loads nothing more.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LIBRARIES = ("cupy", "memviz", "numba", "numpy", "rmm", "torch")

# One entry for each import of those that is under way. PyTorch imports NumPy, for one.
_importing: list[None] = []
_imported: list[str] = []
# As Python starts, the script's folder is not yet on it.
_FIRST_PATH = sys.path[:]


class _Finder:
    """Lets the other finders find a library, and stands in as its loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _LIBRARIES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        _importing.append(None)
        try:
            self._loader.exec_module(module)
            module.__spec__._initializing = False  # type: ignore[attr-defined]
            _imported.append(module.__name__)
        except BaseException:
            sys.modules.pop(module.__name__, None)  # as Python is about to
            raise
        finally:
            _importing.pop()
            if _imported and not _importing and cancel() and not _is_our_own_command():
                _start()


class _StandardLibraryFirst:
    """Keeps memviz from importing a script's own `statistics.py` or `email.py`."""

    def __init__(self) -> None:
        from importlib.machinery import PathFinder

        self._thread, self._find = _thread.get_ident(), PathFinder.find_spec

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name in sys.stdlib_module_names and _thread.get_ident() == self._thread
        return self._find(name, _FIRST_PATH) if is_ours else None


def cancel() -> bool:
    """False if it has been done already."""
    try:
        sys.meta_path.remove(_FINDER)
    except ValueError:
        return False
    return True


def _is_our_own_command() -> bool:
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)] in ("memviz", "-mmemviz")
    return os.path.basename("".join(sys.argv[:1])) == "memviz"


def _start() -> None:
    before = set(sys.modules)
    sys.meta_path.insert(0, finder := _StandardLibraryFirst())
    try:
        from memviz.job.runtime import start_from_environment

        start_from_environment(before)
    except Exception as error:
        print(f"memviz: warning: it could not start ({error!r}). The job goes on.", file=sys.stderr)
    finally:
        sys.meta_path.remove(finder)


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)
