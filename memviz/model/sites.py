"""Call stacks, and the line in each that a user would recognise."""

import ntpath
import sys
from typing import Any, NamedTuple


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


# A watch keeps only the innermost frames of a stack.
MAX_FRAMES_KEPT = 128

NO_SITE = Site("(no stack)")
UNATTRIBUTED_SITE = Site("(unattributed)")
BACKWARD_PASS = Site("(backward pass)")
BACKWARD_FRAME = (BACKWARD_PASS.label, 0, "")
"""Separates a backward pass's own frames from those of its forward operator."""
OTHER_SITES = Site("(other)")
BEFORE_THE_WATCH = Site("(before the watch)")
NO_STACK = Stack(NO_SITE, ())
EARLIER = Stack(Site("(before the trace)"), ())


def is_cell(frame: Frame) -> bool:
    return frame[0].startswith("Cell [")


def ipython_shell() -> Any:
    """The running IPython shell, or None. IPython is not imported for this."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def shorten(label: str) -> str:
    """A site's label without the folders that tell a reader nothing."""
    # It may be from a file that was written on another system.
    on_windows = bool(ntpath.splitdrive(label)[0]) and "\\" in label
    slash = "\\" if on_windows else "/"
    _, in_package, label = label.rpartition(f"-packages{slash}")
    if not in_package and (on_windows or label.startswith("/")):
        return slash.join(label.split(slash)[-2:])
    return label
