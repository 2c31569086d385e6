"""What the callbacks share: a watch of their own, its figures, and what a failure leaves behind."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memviz.analysis.summary import told
from memviz.api import watch as api
from memviz.api.failure_context import mark_uncaught
from memviz.api.scalars import PREFIX
from memviz.capture import origin
from memviz.capture.patches import Patches
from memviz.integrations.peers import peaks_of_all_ranks
from memviz.libraries.choice import choose
from memviz.libraries.pytorch.controls import out_of_memory_error
from memviz.model.faults import raise_if_from_a_signal, report_fault
from memviz.model.sites import ipython_shell
from memviz.model.tables import printable

# A search for the largest batch fails again and again.
MOST_REPORTS = 3


class Monitor:
    """Its methods never raise into the training loop."""

    def __init__(self) -> None:
        self.watch: api.Watch | None = None
        self.folder = os.curdir
        self._activity = ""
        self._reports, self._reporting = 0, threading.Lock()
        self._stop: weakref.finalize[[api.Watch, Patches], Monitor] | None = None

    def __reduce__(self) -> tuple[type["Monitor"], tuple[()]]:
        """A copy, as for a spawned worker, starts a watch of its own."""
        return Monitor, ()

    def start(self) -> None:
        if self._stop is None:
            with _guarded("starting a callback's watch"):
                self.watch, self._activity = api.Watch(choose(("pytorch",)), None), ""
                self._stop = weakref.finalize(self, _stop, self.watch, patches := Patches())
                self._stop.atexit = False
                reference = weakref.WeakMethod(self._report)  # or the patch would keep us alive
                patches.on_making(out_of_memory_error(), lambda _: (f := reference()) and f())

    def stop(self) -> None:
        stop, self._stop = self._stop, None
        if stop is not None:
            stop()

    def begin(self, activity: str) -> None:
        """Marks the start of an activity, such as evaluating, unless it is already under way."""
        self.start()
        if activity != self._activity:
            self._activity = activity
            self.mark(activity)

    def mark(self, name: str) -> None:
        if self.watch is not None:
            self.watch.mark(name)

    def begin_step(self) -> None:
        if self.watch is not None:
            self.watch._scalars.begin_step()

    def scalars(self) -> dict[str, int]:
        found: dict[str, int] = {}
        with _guarded("reading a callback's figures"):
            found = self.watch._scalars.read() if self.watch is not None else {}
            peaks = peaks_of_all_ranks(found.get(f"{PREFIX}peak_in_use_bytes"))
            found |= {f"{PREFIX}{name}/peak_in_use_bytes": peak for name, peak in peaks.items()}
        return found

    def _report(self) -> None:
        if self._reports < MOST_REPORTS and self._reporting.acquire(blocking=False):
            try:
                self._reports += 1
                with _guarded("reporting an out-of-memory error"):
                    self._leave_a_report()
            finally:
                self._reporting.release()

    def _leave_a_report(self) -> None:
        if (watch := self.watch) is None or mark_uncaught(watch.data, 0) is None:
            return
        is_told = api.is_in_a_job() or (ipython_shell() is not None and api.running() is not None)
        findings = () if is_told else watch.summary().findings
        lines = [table.text() for table in told(findings, "memviz: why it ran out of memory")]
        try:
            recording, report = _unused_paths(Path(self.folder))
            watch.save(recording)
            watch.report(report)
            lines.append(printable(f"memviz: saved {recording} and {report}"))
        except OSError as error:
            lines.append(printable(f"memviz: warning: the report could not be written: {error}"))
        finally:
            print("\n".join(lines), file=sys.stderr, flush=True)


def _stop(watch: api.Watch, patches: Patches) -> None:
    patches.undo()
    watch.stop()


def _unused_paths(folder: Path) -> tuple[Path, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    rank = "" if origin.rank() is None else f".rank{origin.rank()}"
    stems = (f"out-of-memory{f'-{n}' * (n > 1)}{rank}" for n in itertools.count(1))
    pairs = ((folder / f"{stem}.memviz", folder / f"{stem}.html") for stem in stems)
    return next(pair for pair in pairs if not any(map(os.path.lexists, pair)))


@contextmanager
def _guarded(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_if_from_a_signal(error)
        report_fault(doing, error)
