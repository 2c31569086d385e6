"""`memviz run` puts this folder on PYTHONPATH, so that Python imports this file as it starts.

The script is then run by Python itself, just as without memviz. Every Python that the script
starts imports this too, so it must suit any version, and leave other environments alone.
"""

import os
import sys


def _start_memviz(folder: str) -> None:
    environment, _, settings = os.environ.get("_MEMVIZ_RUN", "").partition("\n")
    if environment != repr((sys.prefix, sys.hexversion)):
        return
    if "_memviz_autostart" in sys.modules:  # `memviz run` has read the variables already
        sys.modules["_memviz_autostart"].cancel()
    before, path = set(sys.modules), sys.path[:]
    # `python -m memviz` may have found the package in the folder that it was run from.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(folder))))
    try:
        from memviz.job import runtime as job
    finally:
        sys.path[:] = path
    job.start(settings, before)


def _import_the_one_we_hide() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
try:
    _import_the_one_we_hide()
finally:
    _start_memviz(_folder)
