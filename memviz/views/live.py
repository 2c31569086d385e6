"""Updates a watch's widgets from a background thread, which a busy cell can't stall."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from memviz.core._turns import Turns
from memviz.core.faults import report_fault
from memviz.views.frame import Frame
from memviz.views.widget import Dashboard

FRAME_SECONDS = 0.25
MAX_WIDGETS = 32


class _Origin(NamedTuple):
    cell: object
    run: int


# Stopped watches' too: they stay on the page, frozen, until their cell runs again.
_widgets: dict[Dashboard, _Origin] = {}


class LiveView:
    """`revision` is cheap, and changes when `frame` would."""

    def __init__(self, frame: Callable[[], Frame], revision: Callable[[], object]) -> None:
        self._frame, self._revision = frame, revision
        self._mine: list[Dashboard] = []
        self._stopped = threading.Event()
        self._sending = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def new_widget(self, shell: Any) -> Dashboard:
        origin = _origin(shell)
        for old, (cell, run) in _widgets.copy().items():
            replaced = cell == origin.cell and run != origin.run
            if replaced or old.comm is None or len(_widgets) >= MAX_WIDGETS:
                del _widgets[old]
                with self._sending:
                    old.close()
                    old.layout.close()
        shown = self._revision()
        widget = Dashboard(frame=self._frame())
        _widgets[widget] = origin
        self._mine = [*self._open_widgets(), widget]
        if self._thread is None and widget.frame["running"]:
            self._thread = threading.Thread(
                target=self._run, args=(shown,), name="memviz-view", daemon=True
            )
            self._thread.start()
        return widget

    def stop(self) -> None:
        """Sends the last frame. In a forked child, the widgets are the parent's."""
        if os.getpid() == self._process:
            self._stopped.set()
            if self._thread is not None and self._thread is not threading.current_thread():
                self._thread.join()
                self._send()

    def _open_widgets(self) -> list[Dashboard]:
        return [widget for widget in self._mine if widget.comm is not None]

    def _run(self, shown: object) -> None:
        turns = Turns()
        turns.start()
        try:
            while not self._stopped.is_set():
                if self._open_widgets() and (revision := self._revision()) != shown:
                    shown = revision
                    self._send()
                turns.next_in(FRAME_SECONDS)
                self._stopped.wait(FRAME_SECONDS)
        finally:
            turns.stop()

    def _send(self) -> None:
        try:
            frame = self._frame()
            with self._sending:
                for widget in self._open_widgets():
                    widget.frame = frame
        except Exception as error:
            report_fault("updating the live view", error)


def _origin(shell: Any) -> _Origin:
    """The running cell: by its id where the front end sends one, else by its code."""
    request = getattr(shell, "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
    return _Origin(cell, shell.execution_count)
