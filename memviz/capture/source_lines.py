"""Gives a line's text as it ran, though its file may have been edited since."""

import functools
import linecache
import os
import sys
import time
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType

from memviz.capture._native import hash_of
from memviz.capture.processes import age_of
from memviz.model.cached import cached_property
from memviz.model.sites import ipython_shell

MAX_FILES, MAX_VERSIONS = 512, 4


def _process_start() -> float:
    """Allows for the coarse clock. Where the system does not tell, it is now."""
    with suppress(OSError, AttributeError):
        return time.time() - age_of(os.getpid()) + 0.02
    return time.time()


_START = _process_start()


@dataclass
class _Version:
    lines: list[str]
    is_from_before: bool
    """It has not changed since the process started."""

    @cached_property
    def code_hashes(self) -> set[int | None]:
        with suppress(SyntaxError, ValueError, RecursionError):
            code = compile("".join(self.lines), "", "exec", dont_inherit=True)
            return set(map(hash_of, _with_inner_code(code)))
        return set()


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@functools.lru_cache(maxsize=MAX_FILES)
def _versions_of(file: str) -> dict[float, _Version]:
    """Holds those that have been read, by when each was written."""
    return {}


def _read(file: str) -> _Version | None:
    versions = _versions_of(file)
    with suppress(OSError, SyntaxError, ValueError):
        if (written := os.stat(file).st_ctime) not in versions:
            with tokenize.open(file) as source:
                versions[written] = _Version(source.readlines(), written < _START)
            for old in [*versions][1:-MAX_VERSIONS]:
                versions.pop(old, None)
        return versions.get(written)
    return None


def line_of(file: str, line: int, code_hash: int | None) -> str | None:
    """Gives None if no text is known to be that which ran. `code_hash` is of the code that did."""
    # What linecache has with no time, such as a cell, is in no file.
    is_a_cell = None in linecache.cache.get(file, ())[1:2] or file.startswith("<")
    now, versions = None if is_a_cell else _read(file), _versions_of(file).copy().values()
    if is_a_cell or not versions:
        return linecache.getline(file, line).strip() or None
    if now is not None and now.is_from_before:
        found = [now]
    elif code_hash is not None:
        found = [version for version in reversed(versions) if code_hash in version.code_hashes]
    else:  # a notebook may have reloaded it
        found = [version for version in versions if version.is_from_before and not ipython_shell()]
    return "".join(found[0].lines[line - 1 : line]).strip() or None if found else None


# The script is the file most likely to be edited, for the next job, while this one runs.
with suppress(OSError):
    if sys.argv and sys.argv[0].endswith(".py"):
        _read(os.path.join(os.getcwd(), sys.argv[0]))
