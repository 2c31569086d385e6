"""Turns the number of a stack of this process into its frames and its site."""

import functools

from memviz.capture._native import (
    BACKWARD_SITE,
    EARLIER,
    OTHER,
    code_hash_at,
    is_users_file,
    look_up,
)
from memviz.capture.cell_magics import as_typed, timed_line
from memviz.capture.cell_names import cell_of, file_of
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
    if is_users_file(frame[0]) and not _is_own(frame):  # which an allocation can't look up
        frame = next(filter(_is_own, frames), frame)
    file, line, function = frame
    code = line_of(file_of(file), line, code_hash_at(frame)) or ""
    if (found := cell_of(file)) is None:
        return Site(f"{file}:{line}", function, code or None)
    cell, label, offset = found
    if code.startswith("get_ipython().run_cell_magic("):
        line, code = timed_line(ipython_shell(), cell, frames) or (line, code)
    return Site(f"{label}, line {line + offset}", function, as_typed(code) or None)


def _is_own(frame: Frame) -> bool:
    return is_users_file(frame[0]) and not is_installed(file_of(frame[0]))


def stack_of(stack: int) -> Stack:
    frames = look_up(stack)[1]
    if ipython_shell() is not None:
        frames = tuple(map(_with_cell_named, frames))
    return Stack(site_of(stack), frames)


def source_of(stack: int) -> dict[Frame, str]:
    """The text of the user's frames that call its site, as `stack_of` names them."""
    site, frames = look_up(stack)
    callers = (f for f in set(frames) if site and f != site and is_users_file(f[0]))
    lines = ((frame, _callers_text(frame, code_hash_at(frame))) for frame in callers)
    return {_with_cell_named(frame): code for frame, code in lines if code}


@functools.lru_cache(maxsize=256)
def _callers_text(frame: Frame, code_hash: int | None) -> str | None:
    """Many stacks share their callers, and each look at a file lets go of the GIL."""
    file = file_of(frame[0])
    code = None if is_installed(file) else line_of(file, frame[1], code_hash)
    return code and as_typed(code)


def _with_cell_named(frame: Frame) -> Frame:
    """A cell's code is in a temporary file, whose name tells nothing."""
    is_like_a_cell = "ipykernel_" in frame[0] or frame[0].startswith("<ipython-input")
    found = cell_of(frame[0]) if is_like_a_cell else None
    return frame if found is None else (found[1], frame[1] + found[2], frame[2])
