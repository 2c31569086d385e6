"""Keeps a run's widgets up to date from a background thread, which a busy cell can't stall."""

import functools
import os
import threading
import uuid
from typing import Any, NamedTuple

from memviz.capture.background import Deadline
from memviz.history.run_data import RunData
from memviz.model.faults import report_fault
from memviz.views.notebook.widget import Dashboard
from memviz.views.state.answers import answer
from memviz.views.state.dashboard import DashboardState

FRAME_SECONDS = 0.25
MAX_WIDGETS = 32


class _Origin(NamedTuple):
    cell: object
    run: int


# Every open widget. Those of stopped watches stay on the page, frozen, until their cell runs again.
_widgets: dict[Dashboard, _Origin] = {}


class LiveView:
    """Its thread runs only while the run is live and one of its widgets is on a page."""

    def __init__(self, run: RunData) -> None:
        self._run, self.dashboard, self._id = run, DashboardState(run), uuid.uuid4().hex
        self._mine: list[Dashboard] = []
        self._stopped = threading.Event()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._revision: object = None
        self._process = os.getpid()

    def new_widget(self, panel: str, shell: Any, *, may_sketch: bool = False) -> Dashboard:
        """After a sketch, the caller must `bring_up_to_date()`."""
        origin = _origin(shell)
        for old, (cell, run) in _widgets.copy().items():
            if cell == origin.cell and run != origin.run:
                old.retire()
            if old.comm is None or len(_widgets) >= MAX_WIDGETS:
                del _widgets[old]
                old.close()
                old.layout.close()
        if (sketch := self.dashboard.sketch() if may_sketch else None) is None:
            self.bring_up_to_date()
        parts = sketch or self.dashboard.all_parts()
        answers = functools.partial(answer, self.dashboard)
        widget = Dashboard(panel, self._id, parts, answers, self._wake)
        _widgets[widget] = origin
        self._mine = [*(mine for mine in self._mine if mine.comm is not None), widget]
        self._wake()
        return widget

    @property
    def has_widgets(self) -> bool:
        return any(widget.comm is not None for widget in self._mine)

    def bring_up_to_date(self) -> None:
        """Updates every part now, ignoring the time budgets."""
        if not self.dashboard.is_final:
            self._run.catch_up()
            revision = self._run.revision()
            if revision != self._revision or self.dashboard.is_behind or not self._run.is_live:
                self._revision = revision
                self.dashboard.update(thoroughly=True)
        self._send()

    def stop(self) -> None:
        """Sends the last frame. In a forked child, the widgets are the parent's."""
        if os.getpid() == self._process:
            self._stopped.set()
            if self.has_widgets:
                self._guarded(self.bring_up_to_date)

    def _wake(self) -> None:
        with self._lock:
            self._send()
            if self._thread is None and not self._stopped.is_set() and self._run.is_live:
                self._thread = threading.Thread(target=self._loop, name="memviz-view", daemon=True)
                self._thread.start()

    def _is_wanted(self) -> bool:
        with self._lock:
            if self._stopped.is_set() or not any(widget.is_on_a_page for widget in self._mine):
                self._thread = None
            return self._thread is not None

    def _loop(self) -> None:
        deadline = Deadline()
        try:
            while True:
                deadline.set(FRAME_SECONDS)
                self._stopped.wait(FRAME_SECONDS)
                if not self._is_wanted():
                    return
                self._guarded(self._frame)
        finally:
            deadline.clear()

    def _frame(self) -> None:
        if (revision := self._run.revision()) != self._revision or self.dashboard.is_behind:
            self._revision = revision
            self.dashboard.update()
        elif self.dashboard.has_jumps_to_keep:
            self.dashboard.keep_jumps()
        self._send()

    def _send(self) -> None:
        with self._lock:
            parts = self.dashboard.all_parts()
            for widget in self._mine:
                if widget.is_on_a_page and "run" in parts:
                    widget.show_parts(parts)

    @staticmethod
    def _guarded(work: Any) -> None:
        try:
            work()
        except Exception as error:
            report_fault("updating the live view", error)


def _origin(shell: Any) -> _Origin:
    """The running cell: by its id where the front end sends one, else by its code."""
    request = getattr(shell, "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
    return _Origin(cell, getattr(shell, "execution_count", 0))
