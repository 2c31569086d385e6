"""What memviz does inside each Python process of a job, under `memviz run` or its variables."""

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from memviz.api import watch as api
from memviz.capture import origin
from memviz.capture.background import Repeater
from memviz.capture.recorder import RECORDER
from memviz.devices import libcuda
from memviz.job.messages import say, sentence
from memviz.job.notes import JobNotes
from memviz.job.process import call_at_quick_exit, unhide_the_scripts_modules
from memviz.job.recording import JobRecording
from memviz.job.reports import FailureReports, say_the_end
from memviz.job.settings import FIRST, UNCLAIMED, Settings, settings_from
from memviz.libraries.choice import choose
from memviz.model.faults import report_fault

if TYPE_CHECKING:
    from memviz.job.metrics import JobMetrics
    from memviz.metrics.server import MetricsServer

UPDATE_SECONDS = 0.25
PATIENCE_SECONDS = 60


def start(settings: str, modules_before: Collection[str]) -> None:
    is_first = os.environ.get(FIRST) in (UNCLAIMED, str(os.getpid()))
    if is_first:
        os.environ[FIRST] = str(os.getpid())  # so it still is if it calls exec
    try:
        Job(Settings(**json.loads(settings)), is_first=is_first).start()
    except (OSError, ValueError) as error:
        if is_first:
            say(sentence(error))
            os._exit(2)
    unhide_the_scripts_modules(set(sys.modules) - set(modules_before))


def start_from_environment(modules_before: Collection[str]) -> None:
    """Each such process is a worker, since any Python at all may have inherited the variables."""
    try:
        settings = settings_from({})
        if settings.has_metrics or settings.output:
            Job(settings, is_first=False).start()
    except (OSError, ValueError) as error:
        say(f"warning: {sentence(error)} The job goes on without memviz.")
    unhide_the_scripts_modules(set(sys.modules) - set(modules_before))


class Job:
    """The script's own process always records, serves and reports. A worker serves once it has used
    a watched pool. It then records too, but a forked one only for a GPU. It reports if it has used
    a GPU."""

    def __init__(self, settings: Settings, *, is_first: bool) -> None:
        self._settings, self.is_first = settings, is_first
        self._detail = settings.detail or ("full" if settings.output else None)
        self._forked = self._had_started_cuda = False
        self._watch: api.Watch | None = None
        self._running = self._resuming = self._scripts_watch = False
        self._libraries: dict[str, None] = {}
        self._started = time.time()
        self._reset()

    def _reset(self) -> None:
        output, cap_bytes = self._settings.output, self._settings.max_size
        self._notes = JobNotes()
        self._recording = JobRecording(output, cap_bytes, self._notes.all) if output else None
        self._metrics: JobMetrics | None = None
        self._lock, self._failures = threading.RLock(), FailureReports()
        self._updates = Repeater(UPDATE_SECONDS, self._take_a_turn, "keeping up with the job")
        self._finished = False

    def start(self) -> None:
        settings = self._settings
        self._libraries = dict.fromkeys(choose(tuple(settings.watch)).libraries)
        # The script may have begun one while another of its threads was importing a library.
        self._scripts_watch = api.running() is not None
        watch = api.running() or api.watch(*settings.watch, detail=self._detail)
        if self.is_first and self._recording is not None:
            self._recording.begin_as_first(settings.overwrite)
        self.watch_started(watch)
        api.followers.append(self)
        RECORDER.history.on_failure = self._on_failure
        self._start_updates()
        atexit.register(self._finish)
        call_at_quick_exit(self._finish)
        os.register_at_fork(before=self._note_fork, after_in_child=self._after_fork)

    def _note_fork(self) -> None:
        self._notes.forked = True
        self._had_started_cuda = self._had_started_cuda or bool(libcuda.device_uuids())

    def _after_fork(self) -> None:
        if self._recording is not None:
            self._recording.close(inherited=True)
        self.is_first, self._forked = False, True
        self._reset()
        if not self._scripts_watch:  # a script's own watch stays as it would without us
            RECORDER.begin_window()
        if not self._had_started_cuda:
            self._start_updates()

    def watch_started(self, watch: api.Watch) -> None:
        with self._lock:
            if self._watch is not None:
                self._scripts_watch = not self._resuming
                if self._scripts_watch:
                    self._notes.window_ended(self._watch.data.read())
            if self._settings.only_metrics and not self._scripts_watch:
                watch.data.only_serve_metrics()
            self._watch, self._running = watch, True
            self._libraries |= dict.fromkeys(watch.data.sources)
            if self._recording is not None:
                self._recording.follow(watch.data.sources)
            if self._metrics is not None:
                self._metrics.follow(watch)

    def watch_stopping(self, watch: api.Watch) -> None:
        with self._lock:
            self._update(checkpoint=True)
            self._running = False

    def watch_stopped(self) -> None:
        self._resuming = True
        try:
            api.resume(list(self._libraries), self._detail)
        finally:
            self._resuming = False

    def server_at(self, port: int, host: str, sites: int) -> "MetricsServer | None":
        return self._metrics.server_at(port, host, sites) if self._metrics else None

    def _start_updates(self) -> None:
        if self._settings.has_metrics and self._watch is not None:
            from memviz.job.metrics import JobMetrics

            self._metrics = JobMetrics(self._settings, self._watch, is_first=self.is_first)
            # The first rank of a machine answers for the others, whether or not it allocates.
            is_a_rank = origin.rank() is not None and not origin.is_of_multiprocessing()
            if self.is_first or (is_a_rank and origin.local_rank() == 0 and not self._forked):
                self._metrics.begin()
        if self._has_work():
            self._updates.start()

    def _has_work(self) -> bool:
        is_waiting = self._metrics is not None and not self._metrics.begun
        return is_waiting or (self._recording is not None and not self._recording.failed)

    def _take_a_turn(self) -> None:
        if self._metrics is not None and not self._metrics.begun and self._has_used(gpu=False):
            self._metrics.begin()
        with self._lock:
            self._update()
        if not self._has_work():
            self._updates.stop()

    def _update(self, *, checkpoint: bool = False) -> None:
        recording, watch = self._recording, self._watch
        if recording is None or watch is None or self._finished or not self._running:
            return
        watch.data.refresh("history" if checkpoint else "recording")
        if recording.begun:
            recording.update(checkpoint=checkpoint)
        elif self._has_used(gpu=self._forked):
            recording.begin_as_worker()
            recording.follow(watch.data.sources)

    def _has_used(self, *, gpu: bool) -> bool:
        if self._forked and self._had_started_cuda:  # its parent's pools are of no use to it
            return False
        pools = self._watch.data.read_counters() if self._watch else ()
        return any(
            (
                pool.counters.allocations
                or pool.counters.failures
                or (pool.polled and not pool.is_idle)
            )
            and (pool.device.startswith("cuda") or not gpu)
            for pool in pools
        )

    def _on_failure(self, pool: int, requested_bytes: int, stack: int) -> None:
        self._updates.wake()  # the process may have little time left
        if self._metrics is not None:
            self._metrics.on_failure()
        if self._watch is not None and self._running and not self._finished:
            sources, any_device = self._watch.data.sources, self.is_first
            self._failures.report(sources, pool, requested_bytes, stack, any_device=any_device)

    def _finish(self) -> None:
        # A signal handler may call os._exit while this thread is writing.
        if self._finished or self._watch is None or self._lock._is_owned():  # type: ignore[attr-defined]
            return
        try:
            self._watch._program_has_ended()
            self._finish_recording()
            self._updates.stop()
            if self._metrics is not None:
                self._metrics.finish()
            if self.is_first or self._has_used(gpu=True):
                started = self._started if self.is_first else None
                say_the_end(self._watch.summary(), self._notes.all(), self._recording, started)
        except Exception as error:
            report_fault("summing up the run", error)

    def _finish_recording(self) -> None:
        # With a disk that does not answer, it is better to leave the recording cut short.
        if not self._lock.acquire(timeout=PATIENCE_SECONDS):
            self._finished = True
            return
        try:
            self._update(checkpoint=True)
            self._finished = True
            if self._recording is not None:
                self._recording.finish()
        finally:
            self._lock.release()
