"""Turns the number of a stack of this process into its frames and its site."""

from typing import Any

from memviz.capture._native import (
    BACKWARD_SITE,
    EARLIER,
    OTHER,
    code_hash_at,
    is_users_file,
    look_up,
)
from memviz.capture.cell_magics import captured, timed_line
from memviz.capture.installed import is_installed
from memviz.capture.source_lines import line_of
from memviz.model.sites import (
    BACKWARD_PASS,
    BEFORE_THE_WATCH,
    NO_SITE,
    OTHER_SITES,
    Frame,
    Site,
    Stack,
    ipython_shell,
)

_WITHOUT_A_LINE = {OTHER: OTHER_SITES, EARLIER: BEFORE_THE_WATCH}


def site_of(stack: int) -> Site:
    frame, frames = look_up(stack)
    if frame is None:
        return _WITHOUT_A_LINE.get(stack, NO_SITE)
    if frame is BACKWARD_SITE:
        return BACKWARD_PASS
    if is_users_file(frame[0]) and is_installed(frame[0]):  # which an allocation can't look up
        frame = next((f for f in frames if is_users_file(f[0]) and not is_installed(f[0])), frame)
    file, line, function = frame
    code = line_of(file, line, code_hash_at(frame)) or ""
    if (found := _cell_of(file)) is None:
        return Site(f"{file}:{line}", function, code or None)
    cell, offset = found
    if code.startswith("get_ipython().run_cell_magic("):
        line, code = timed_line(ipython_shell(), cell, frames) or (line, code)
    return Site(f"Cell [{cell}], line {line + offset}", function, code or None)


def stack_of(stack: int) -> Stack:
    frames = look_up(stack)[1]
    if ipython_shell() is not None:
        frames = tuple(map(_with_cell_named, frames))
    return Stack(site_of(stack), frames)


def _with_cell_named(frame: Frame) -> Frame:
    """A cell's code is in a temporary file, whose name tells nothing."""
    is_like_a_cell = "ipykernel_" in frame[0] or frame[0].startswith("<ipython-input")
    found = _cell_of(frame[0]) if is_like_a_cell else None
    return frame if found is None else (f"Cell [{found[0]}]", frame[1] + found[1], frame[2])


def _cell_of(file: str) -> tuple[int, int] | None:
    """Its number, and the lines in it before the file's. It is looked up on reading, so that a
    cell that ran again goes by the number now beside it."""
    compiler: Any = getattr(ipython_shell(), "compile", None)
    name = compiler.format_code_name(file) if hasattr(compiler, "format_code_name") else None
    number = name[1].removeprefix("In").strip(" []") if name else ""
    return captured(ipython_shell(), int(number), file) if number.isdecimal() else None
