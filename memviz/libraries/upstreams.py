"""Tells what lies under an allocator, so that memory is counted once."""

import sys
from typing import Any

_LIBRARIES = {
    "cupy": "cupy",
    "rmm": "rmm",
    "torch": "pytorch",
    "pytorch_pfn_extras": "pytorch",
    "memviz": "memviz",
}


def library_behind(*clues: Any) -> str | None:
    """Going by where these functions, or the types of these objects, are from."""
    for clue in clues:
        for thing in (clue, *type(clue).__mro__):
            module = getattr(thing, "__module__", None)
            if isinstance(module, str) and (library := _LIBRARIES.get(module.partition(".")[0])):
                return library
    return None


def is_counting(library: str | None) -> bool:
    """Whether a library's own pool is in the watch, with the bytes of those on top of it."""
    if library == "memviz":
        return True
    source: Any = sys.modules.get(f"memviz.libraries.{library}.source")
    return source is not None and bool(source.is_counting())
