"""What `memviz run` prints: a short summary when memory runs out, and at the end."""

import glob
import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

from memviz.analysis.summary import Summary, summarize
from memviz.capture.origin import rank
from memviz.capture.sites import site_of, stack_of
from memviz.capture.window import Window
from memviz.findings import PARTS, diagnose
from memviz.findings.advisor import Advisor
from memviz.job.messages import say
from memviz.job.recording import JobRecording
from memviz.model.sites import shorten
from memviz.model.tables import printable
from memviz.model.units import format_bytes

SITES_PRINTED = 5
# A search for the largest batch fails again and again. After a few, one a minute is printed.
FAILURES_AT_ONCE = 3
FAILURE_SECONDS = 60

_FOLDER = os.path.realpath(os.curdir)


class FailureReports:
    def __init__(self) -> None:
        self._told, self._last = 0, 0.0

    def report(
        self, window: Window, pool: int, nbytes: int, stack: int, *, any_device: bool
    ) -> None:
        if self._told >= FAILURES_AT_ONCE and time.monotonic() - self._last < FAILURE_SECONDS:
            return
        places = (place.facts for place in window.places() if place.ledger.number == pool)
        if (facts := next(places, None)) is None or not (any_device or "cuda" in facts.device):
            return
        self._told, self._last = self._told + 1, time.monotonic()
        reading = window.read(*PARTS)
        advisor = Advisor(window.as_playback)
        summary = summarize(reading, stack_of, diagnose(reading, stack_of, advisor))
        place = f"{facts.name} on {facts.device}"
        line = f" at {shorten(site_of(stack).label)}" * bool(stack)
        say(
            f"out of memory in {_this_process()}: "
            f"a request for {format_bytes(nbytes)} failed{line} ({place})",
            summary._brief(SITES_PRINTED),
            "",
        )


def say_the_end(
    summary: Summary, notes: list[str], recording: JobRecording | None, started: float | None
) -> None:
    """Prints the final summary. With `started`, it names the workers' recordings made since."""
    lines = [summary._brief(SITES_PRINTED), *notes]
    if recording is not None and recording.path is not None and not recording.failed:
        path = recording.path
        lines.append(printable(f"For more: memviz summary {shlex.quote(_short(path))}"))
        if started is not None and (workers := _workers_files(path, started)):
            more = f" and {len(workers) - 1:,} more" * (len(workers) > 1)
            lines.append(printable(f"Other processes recorded to {_short(workers[0])}{more}."))
    say(f"summary of {_this_process()}", *lines)


def _this_process() -> str:
    return f"process {os.getpid()}" if (number := rank()) is None else f"rank {number}"


def _short(path: Path) -> str:
    """As seen from where the job was started."""
    return str(path.relative_to(_FOLDER) if path.is_relative_to(_FOLDER) else path)


def _workers_files(path: Path, started: float) -> list[Path]:
    pattern = f"{glob.escape(path.stem)}.*pid[0-9]*{glob.escape(path.suffix)}"
    with suppress(OSError):
        return sorted(p for p in path.parent.glob(pattern) if p.stat().st_mtime >= started)
    return []
