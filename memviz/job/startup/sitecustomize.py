"""`memviz run` puts this folder on PYTHONPATH, so that Python imports this file as it starts.

The script is then run by Python itself, just as without memviz. Every Python that the script
starts imports this too, so it must suit any version, and leave other environments alone.
"""

import os
import sys


def _import_the_one_we_hide() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _hand_over(folder: str) -> None:
    environment, _, settings = os.environ.get("_MEMVIZ_RUN", "").partition("\n")
    if environment == repr((sys.prefix, sys.hexversion)):
        # `python -m memviz` may have found the package in the folder that it was run from.
        sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(folder))))
        try:
            import _memviz_autostart
        finally:
            sys.path.pop()
        _memviz_autostart.take_settings(settings)


_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
try:
    _import_the_one_we_hide()
finally:
    _hand_over(_folder)
