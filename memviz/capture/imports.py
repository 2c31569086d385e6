"""Runs a callback once a module has been imported, without importing it."""

import sys
from collections.abc import Callable

from memviz.capture.background import Repeater
from memviz.model.faults import report_fault

# wrapt's hooks can't be taken back, so each module gets one, for whatever is waiting by then.
_waiting: dict[str, list[Callable[[], None]]] = {}


def when_imported(name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Calls back now if the module is there already. Gives a function that cancels."""
    is_hooked = name in _waiting
    callbacks = _waiting.setdefault(name, [])
    callbacks.append(callback)
    if name not in sys.modules and not is_hooked:
        import wrapt  # which takes longer than all of memviz, so not until it is needed

        wrapt.register_post_import_hook(lambda module: _call_back(name), name)
    elif sys.modules.get(name) is not None:
        _call_back_when_whole(name)
    return lambda: callbacks.remove(callback) if callback in callbacks else None


def _call_back_when_whole(name: str) -> None:
    """An import that is under way is past any new hook."""

    def look() -> None:
        if not _is_under_way(name):
            waiting.stop()
            _call_back(name)

    # On another thread, which may be waiting for an import of ours.
    waiting = Repeater(0.005, look, f"waiting for {name}")
    if _is_under_way(name):
        waiting.start()
    else:
        _call_back(name)


def _is_under_way(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))


def _call_back(name: str) -> None:
    for callback in _waiting.pop(name, ()) if name in sys.modules else ():
        try:
            callback()
        except Exception as error:
            report_fault(f"starting to watch {name}", error)
