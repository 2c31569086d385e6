"""What `memviz run` does inside each Python process of a job."""

import _thread
import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from memviz import api
from memviz.cli.job_notes import JobNotes
from memviz.cli.job_process import call_at_quick_exit, deaf_to_signals, unhide_the_scripts_modules
from memviz.cli.job_recording import JobRecording
from memviz.cli.job_reports import FailureReports, say_the_end
from memviz.cli.messages import explain, say, sentence
from memviz.cli.settings import FIRST, UNCLAIMED, Settings
from memviz.core._turns import Turns
from memviz.core.faults import report_fault
from memviz.core.recorder import RECORDER
from memviz.devices import libcuda

UPDATE_SECONDS = 0.25
PATIENCE_SECONDS = 60


def start(settings: str, modules_before: Collection[str]) -> None:
    job = Job(Settings(**json.loads(settings)))
    try:
        job.start()
    except (OSError, ValueError) as error:
        if job.is_first:
            say(sentence(error))
            os._exit(2)
    unhide_the_scripts_modules(set(sys.modules) - set(modules_before))


class Job:
    """The script's own process always records and reports. A worker records once it has used a
    watched pool, which for a forked one must be on a GPU, and reports if it has used a GPU."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.is_first = os.environ.get(FIRST) in (UNCLAIMED, str(os.getpid()))
        if self.is_first:
            os.environ[FIRST] = str(os.getpid())  # so it still is if it calls exec
        self._forked = self._had_started_cuda = False
        self._watch: api.Watch | None = None
        self._running = self._resuming = self._scripts_watch = False
        self._libraries: dict[str, None] = {}
        self._port: int | None = None
        self._started = time.time()
        self._reset()

    def _reset(self) -> None:
        output, cap_bytes = self._settings.output, self._settings.max_size_bytes
        self._notes = JobNotes()
        self._recording = JobRecording(output, cap_bytes, self._notes.all) if output else None
        self._lock, self._asleep = threading.RLock(), threading.Lock()
        self._failures, self._turns = FailureReports(), Turns()
        self._finished = False

    def start(self) -> None:
        settings = self._settings
        watch = api.watch(*settings.libraries, detail=settings.detail)
        if self.is_first and self._recording is not None:
            self._recording.begin_as_first(settings.overwrite)
        self.watch_started(watch)
        api.followers.append(self)
        RECORDER.history.on_failure = self._on_failure
        if self.is_first and settings.metrics_port is not None:
            self._serve(watch, settings.metrics_port)
        self._start_updates()
        atexit.register(self._finish)
        call_at_quick_exit(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._note_fork, after_in_child=self._after_fork)

    def _serve(self, watch: api.Watch, port: int) -> None:
        try:
            with deaf_to_signals():
                server = watch.serve_metrics(port, self._settings.metrics_host)
            if self._port is None:
                say(f"serving metrics at {server.url}")
            self._port = server.port
        except OSError as error:
            say(f"warning: {explain(error).partition('. Pass')[0]}. The job goes on without.")

    def _note_fork(self) -> None:
        self._notes.forked = True
        self._had_started_cuda = self._had_started_cuda or bool(libcuda.device_uuids())

    def _after_fork(self) -> None:
        if self._recording is not None:
            self._recording.close(inherited=True)
        self.is_first, self._forked, self._port = False, True, None
        self._reset()
        if not self._scripts_watch:  # a script's own watch stays as it would without us
            RECORDER.begin_window()
        self._start_updates()

    def watch_started(self, watch: api.Watch) -> None:
        with self._lock:
            self._scripts_watch = self._watch is not None and not self._resuming
            if self._watch is not None and not self._resuming:
                self._notes.window_ended(self._watch._read())
            self._watch, self._running = watch, True
            self._libraries |= dict.fromkeys(watch._sources)
            if self._recording is not None:
                self._recording.follow(watch._sources)

    def watch_stopping(self, watch: api.Watch) -> None:
        with self._lock:
            self._update(checkpoint=True)
            self._running = False

    def watch_stopped(self) -> None:
        self._resuming = True
        try:
            watch = api.resume(list(self._libraries), self._settings.detail)
        finally:
            self._resuming = False
        if self._port is not None:
            self._serve(watch, self._port)

    def _start_updates(self) -> None:
        # Not through `threading`, so that a script that joins all its threads does not hang.
        if self._recording is not None:
            with deaf_to_signals():
                self._turns.start()
                _thread.start_new_thread(self._keep_updating, (self._recording,))

    def _keep_updating(self, recording: JobRecording) -> None:
        try:
            while not (self._finished or recording.failed):
                self._turns.next_in(UPDATE_SECONDS)
                self._asleep.acquire(timeout=UPDATE_SECONDS)
                with self._lock:
                    self._update()
        finally:
            self._turns.stop()

    def _update(self, *, checkpoint: bool = False) -> None:
        recording, watch = self._recording, self._watch
        if recording is None or watch is None or self._finished or not self._running:
            return
        watch._refresh("history" if checkpoint else "recording")
        if recording.begun:
            recording.update(checkpoint=checkpoint)
        elif self._has_used(gpu=self._forked):
            recording.begin_as_worker()
            recording.follow(watch._sources)

    def _has_used(self, *, gpu: bool) -> bool:
        if self._forked and self._had_started_cuda:  # its parent's pools are of no use to it
            return False
        pools = self._watch._read_counters() if self._watch else ()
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
        with suppress(RuntimeError):
            self._asleep.release()  # the process may have little time left
        if self._watch is not None and self._running and not self._finished:
            on_gpu = RECORDER.names().pool(pool)[1].startswith("cuda")
            if self.is_first or on_gpu:
                self._failures.report(self._watch._sources, pool, requested_bytes, stack)

    def _finish(self) -> None:
        # A signal handler may call os._exit while this thread is writing.
        if self._finished or self._watch is None or self._lock._is_owned():  # type: ignore[attr-defined]
            return
        try:
            self._watch._program_has_ended()
            self._finish_recording()
            self._turns.stop()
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
