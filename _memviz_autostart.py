"""Starts memviz inside a process of a job: the one way in, for `memviz run` and for the variables.

`memviz-autostart.pth` imports this as Python starts if a variable asks for memviz, and so does the
`sitecustomize` of `memviz run`. It stands outside the package and imports nothing, so a process
loads no more until it imports a watched library. That is also why it can't use wrapt's hook.

PYTEST_DONT_REWRITE
"""

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The modules of the libraries in `memviz/libraries`, and memviz itself.
_LIBRARIES = ("cupy", "memviz", "numba", "numpy", "rmm", "torch")

# One entry for each import of those that is under way. PyTorch imports NumPy, for one.
_importing: list[None] = []
_imported: list[str] = []
# As Python starts, the script's folder is not yet on it.
_FIRST_PATH = sys.path[:]
# The variable that holds the pid of the script's own process. Any other process is a worker.
_FIRST, _UNCLAIMED = "_MEMVIZ_RUN_PID", "next"

_settings: str | None = None


class _Finder:
    """Lets the other finders find a library, and stands in as its loader."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _LIBRARIES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(vars(self).get("_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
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
            if _imported and not _importing and _cancel() and not _is_our_own_command():
                _start(is_first=False)


class _StandardLibraryFirst:
    """Keeps memviz from importing a script's own `statistics.py` or `email.py`."""

    def __init__(self) -> None:
        from importlib.machinery import PathFinder

        self._thread, self._find = _thread.get_ident(), PathFinder.find_spec

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        is_ours = name in sys.stdlib_module_names and _thread.get_ident() == self._thread
        return self._find(name, _FIRST_PATH) if is_ours else None


def _cancel() -> bool:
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


def take_settings(settings: str) -> None:
    """Takes those of `memviz run`. The script's own process starts at once."""
    global _settings
    _settings, _FIRST_PATH[:] = settings, sys.path
    if os.environ.get(_FIRST) in (_UNCLAIMED, str(os.getpid())):
        os.environ[_FIRST] = str(os.getpid())  # so it still is if it calls exec
        _cancel()
        _start(is_first=True)


def _start(*, is_first: bool) -> None:
    before = set(sys.modules)
    sys.meta_path.insert(0, finder := _StandardLibraryFirst())
    sys.path.append(home := os.path.dirname(__file__))
    try:
        from memviz.job.runtime import start

        start(_settings, before, is_first=is_first)
    except Exception as error:
        print(f"memviz: warning: it could not start ({error!r}). The job goes on.", file=sys.stderr)
    finally:
        sys.meta_path.remove(finder)
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(home)]


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)
