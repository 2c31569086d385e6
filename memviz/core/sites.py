"""Turns a stack's number into the line that a user would recognise."""

import linecache
import ntpath
import sys
from typing import Any, NamedTuple

from memviz.core import _stacks
from memviz.core.cell_magics import captured, timed_line


class Site(NamedTuple):
    label: str
    """`path/train.py:19`, or `Cell [7], line 3`."""
    function: str | None = None
    code: str | None = None


Frame = tuple[str, int, str]
"""File, line and function."""


class Stack(NamedTuple):
    site: Site
    frames: tuple[Frame, ...]
    """Innermost first."""


NO_SITE = Site("(no stack)")
UNATTRIBUTED_SITE = Site("(unattributed)")
BACKWARD_PASS = Site(_stacks.BACKWARD_SITE[0])
OTHER_SITES = Site("(other)")
BEFORE_THE_WATCH = Site("(before the watch)")
NO_STACK = Stack(NO_SITE, ())
EARLIER = Stack(Site("(before the trace)"), ())

_WITHOUT_A_LINE = {_stacks.OTHER: OTHER_SITES, _stacks.EARLIER: BEFORE_THE_WATCH}


def site_of(stack: int) -> Site:
    frame, frames = _stacks.look_up(stack)
    if frame is None:
        return _WITHOUT_A_LINE.get(stack, NO_SITE)
    file, line, function = frame
    if frame is _stacks.BACKWARD_SITE:
        return BACKWARD_PASS
    code = linecache.getline(file, line).strip()
    if (found := _cell_of(file)) is None:
        return Site(f"{file}:{line}", function, code or None)
    cell, offset = found
    if code.startswith("get_ipython().run_cell_magic("):
        line, code = timed_line(ipython_shell(), cell, frames) or (line, code)
    return Site(f"Cell [{cell}], line {line + offset}", function, code or None)


def stack_of(stack: int) -> Stack:
    frames = _stacks.look_up(stack)[1]
    if ipython_shell() is not None:
        frames = tuple(map(_with_cell_named, frames))
    return Stack(site_of(stack), frames)


def _with_cell_named(frame: Frame) -> Frame:
    """A cell's code is in a temporary file, whose name tells nothing."""
    is_like_a_cell = "ipykernel_" in frame[0] or frame[0].startswith("<ipython-input")
    found = _cell_of(frame[0]) if is_like_a_cell else None
    return frame if found is None else (f"Cell [{found[0]}]", frame[1] + found[1], frame[2])


def is_cell(frame: Frame) -> bool:
    return frame[0].startswith("Cell [")


def ipython_shell() -> Any:
    """The running IPython shell, or None. IPython is not imported for this."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def _cell_of(file: str) -> tuple[int, int] | None:
    """Its number, and the lines in it before the file's. It is looked up on reading, so that a
    cell that ran again goes by the number now beside it."""
    compiler: Any = getattr(ipython_shell(), "compile", None)
    name = compiler.format_code_name(file) if hasattr(compiler, "format_code_name") else None
    number = name[1].removeprefix("In").strip(" []") if name else ""
    return captured(ipython_shell(), int(number), file) if number.isdecimal() else None


def shorten(label: str) -> str:
    """A site's label without the folders that tell a reader nothing."""
    # It may be from a file that was written on another system.
    on_windows = bool(ntpath.splitdrive(label)[0]) and "\\" in label
    slash = "\\" if on_windows else "/"
    _, in_package, label = label.rpartition(f"-packages{slash}")
    if not in_package and (on_windows or label.startswith("/")):
        return slash.join(label.split(slash)[-2:])
    return label
