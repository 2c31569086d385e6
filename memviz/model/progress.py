"""A line on standard error that tells how far a long load or export has come."""

import importlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

from memviz.model.sites import ipython_shell

T = TypeVar("T")

# How long it waits at first, and then between updates. A log keeps every line, so it gets few.
ON_SCREEN_SECONDS = (0.5, 0.2)
IN_LOG_SECONDS = (5.0, 5.0)


class Progress:
    def __init__(self) -> None:
        self._on_screen = bool(ipython_shell() or (sys.stderr and sys.stderr.isatty()))
        delay, self._interval = ON_SCREEN_SECONDS if self._on_screen else IN_LOG_SECONDS
        self._due = time.monotonic() + delay
        self._width = 0
        # A notebook shows standard error in red, also once it has been wiped.
        self._is_in_a_notebook = hasattr(ipython_shell(), "kernel")
        self._output: Any = None

    def update(self, doing: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._interval
        line = f"memviz: {doing}, {min(100 * done // max(total, 1), 100)}%"
        if self._is_in_a_notebook:
            self._display(line)
            return
        self._write(f"\r{line:<{self._width}}" if self._on_screen else f"{line}\n")
        self._width = max(self._width, len(line))

    def over(self, items: Sequence[T], doing: str) -> Iterator[T]:
        for done, item in enumerate(items):
            self.update(doing, done, len(items))
            yield item

    def _display(self, line: str) -> None:
        if self._output is None:
            self._output = importlib.import_module("IPython.display").DisplayHandle()
            self._output.display({"text/plain": line}, raw=True)
        else:
            self._output.update({"text/plain": line}, raw=True)

    def _write(self, text: str) -> None:
        if sys.stderr is not None:
            print(text, end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._output is not None:
            self._display("")
        if self._on_screen and self._width:
            self._write(f"\r{' ' * self._width}\r")
