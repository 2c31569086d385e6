"""Tells what lies under an allocator, so that memory is counted once."""

from typing import Any

from memviz.capture.sampler import SAMPLER
from memviz.model.traits import library_named

_OTHER_PACKAGES = {"pytorch_pfn_extras": "pytorch", "memviz": "memviz"}


def library_behind(*clues: Any) -> str | None:
    """The library that defines one of these functions, or the class of one of these objects."""
    for clue in clues:
        for thing in (clue, *type(clue).__mro__):
            module = getattr(thing, "__module__", None)
            if isinstance(module, str) and (library := _library_of(module.partition(".")[0])):
                return library
    return None


def _library_of(package: str) -> str | None:
    library = library_named(package)
    return library.name if library and library.can_serve_others else _OTHER_PACKAGES.get(package)


def is_counting(library: str | None) -> bool:
    """Whether a library is being watched, so that its pool counts the pools on top of it."""
    source: Any = SAMPLER.sources().get(library or "")
    return library == "memviz" or (source is not None and bool(source.is_counting()))
