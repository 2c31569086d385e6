"""Ways for memviz to live in a script's process and leave the script as it is."""

import functools
import os
import sys
from collections.abc import Callable
from typing import NoReturn


def unhide_the_scripts_modules(imported: set[str]) -> None:
    """Forgets modules that memviz imported if the script has its own, such as a `random.py`."""
    script = sys.argv[0] if sys.argv and os.path.isfile(sys.argv[0]) else "script"
    folder = os.path.dirname(os.path.realpath(script))
    for top in {name.partition(".")[0] for name in imported} & imported - {"memviz"}:
        stem = os.path.join(folder, top)
        if os.path.isfile(f"{stem}.py") or os.path.isfile(os.path.join(stem, "__init__.py")):
            for name in [name for name in imported if name.partition(".")[0] == top]:
                del sys.modules[name]


def call_at_quick_exit(finish: Callable[[], object]) -> None:
    """`os._exit` skips atexit, and is how multiprocessing's forked workers end."""
    real_exit = os._exit

    @functools.wraps(real_exit)
    def _exit(status: int) -> NoReturn:
        try:
            finish()
        finally:
            real_exit(status)

    _exit.__module__ = "os"  # which is where pickle will find it
    os._exit = _exit
