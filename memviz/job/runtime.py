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
from memviz.api.failure_context import out_of_memory_in
from memviz.capture import origin
from memviz.capture._native import failure_listeners, is_ending_by_sigterm, tell_failures
from memviz.capture.background import Repeater
from memviz.devices import libcuda
from memviz.job.attach import AttachServer
from memviz.job.keepers import JobKeepers
from memviz.job.messages import say
from memviz.job.process import call_at_quick_exit, unhide_the_scripts_modules
from memviz.job.recording import JobRecording
from memviz.job.reports import FailureReports, say_the_end
from memviz.job.settings import Settings, settings_from
from memviz.job.stand_in import Leftovers, prepare
from memviz.job.termination import Termination
from memviz.libraries.choice import choose
from memviz.model.errors import sentence
from memviz.model.faults import report_fault

if TYPE_CHECKING:
    from memviz.job.metrics import JobMetrics
    from memviz.metrics.server import MetricsServer

UPDATE_SECONDS = 0.25
PATIENCE_SECONDS = 60

_WORKERS_NOTE = "The script's worker processes are not in these figures. Each has its own."


def start(given: str | None, modules_before: Collection[str], *, is_first: bool) -> None:
    """Takes the settings of `memviz run` as JSON, or else the variables. Only the script's own
    process `is_first`, and only that one stops for a setting that is wrong."""
    try:
        settings = settings_from({}) if given is None else Settings(**json.loads(given))
        if given is not None or settings.has_metrics or settings.output:
            Job(settings, is_first=is_first).start()
        elif _attach_is_set():
            Job(settings, is_first=False, is_quiet=True).start()
    except (OSError, ValueError) as error:
        if is_first:
            say(sentence(error))
            os._exit(2)
        say(f"warning: {sentence(error)} The job goes on without memviz.")
    unhide_the_scripts_modules(set(sys.modules) - set(modules_before))


def _attach_is_set() -> bool | None:
    """None if MEMVIZ_ATTACH is unset or empty."""
    text = os.environ.get("MEMVIZ_ATTACH", "").strip().lower()
    return text not in ("0", "false", "no", "off") if text else None


class _JobsWatch(api.Watch):
    def stop(self) -> None:
        """A script that gets it from `memviz.current()` can't end the job's recording."""


class Job:
    """The script's own process always records, serves and reports. A worker serves and records once
    it has used a watched pool, and reports if it has used a GPU. With `is_quiet`, a process only
    answers `attach()`."""

    def __init__(self, settings: Settings, *, is_first: bool, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self._settings, self.is_first, self._started = settings, is_first, time.time()
        self._forked = self._had_started_cuda = False
        self._watch = _JobsWatch(choose(tuple(settings.watch)), settings.detail)
        self._reset()

    def _reset(self) -> None:
        output, cap_bytes = self._settings.output, self._settings.max_size
        window = self._watch.data.window
        self._recording = JobRecording(output, cap_bytes, window, self._notes) if output else None
        self._metrics: JobMetrics | None = None
        self._attach: AttachServer | None = None
        self._may_listen = _attach_is_set() is not False and self._settings.trial is None
        self._lock, self._failures = threading.RLock(), FailureReports()
        self._updates = Repeater(UPDATE_SECONDS, self._take_a_turn, "keeping up with the job")
        self._keepers = JobKeepers(self._watch.data, self._updates.wake)
        self._finished = self._has_children = False
        self._finishing = threading.RLock()
        self._leftovers: Leftovers | None = None

    def start(self) -> None:
        if self.is_first and self._recording is not None:
            self._recording.begin_as_first(self._settings.overwrite)
        api.job_servers.append(self._server_at)
        failure_listeners.append(self._on_failure)
        self._start_updates()
        atexit.register(self._finish)
        call_at_quick_exit(self._finish)
        self._termination = Termination(self._finish)
        os.register_at_fork(before=self._note_fork, after_in_child=self._after_fork)
        if self._settings.trial is not None:
            from memviz.job.trial import Plan, Trial

            Trial(Plan(**self._settings.trial), self._end_trial).start(is_first=self.is_first)

    def _end_trial(self) -> str | None:
        """Finishes the recording, and returns its path."""
        tell_failures()
        self._finish_recording()
        return str(path) if (path := self._recording and self._recording.path) else None

    def _notes(self) -> list[str]:
        ways = ("multiprocessing.popen_forkserver", "multiprocessing.popen_spawn_posix")
        return [_WORKERS_NOTE] if self._has_children or any(w in sys.modules for w in ways) else []

    def _note_fork(self) -> None:
        self._has_children = True
        self._had_started_cuda = self._had_started_cuda or bool(libcuda.device_uuids())

    def _after_fork(self) -> None:
        if self._recording is not None:
            self._recording.close(inherited=True)
        if self._attach is not None:
            self._attach.close(inherited=True)
        self.is_first, self._forked = False, True
        self._watch.data.start_again_in_child(can_use_a_gpu=not self._had_started_cuda)
        self._reset()
        if self._watch.data.libraries:
            self._start_updates()
        self._note_leftovers()
        self._termination.after_fork()

    def _server_at(self, port: int, host: str, sites: int) -> "MetricsServer | None":
        return self._metrics.server_at(port, host, sites) if self._metrics else None

    def _start_updates(self) -> None:
        if self._settings.has_metrics:
            from memviz.job.metrics import JobMetrics

            self._metrics = JobMetrics(self._settings, self._watch, is_first=self.is_first)
            # The first rank of a machine answers for the others, whether or not it allocates.
            is_a_rank = origin.rank() is not None and not origin.is_of_multiprocessing()
            if self.is_first or (is_a_rank and origin.local_rank() == 0 and not self._forked):
                self._metrics.begin()
        if self._may_listen and not self._forked and not origin.is_of_multiprocessing():
            self._listen()
        self._note_leftovers()
        if self._has_work():
            self._updates.start()

    def _listen(self) -> None:
        self._may_listen = False
        try:
            self._attach = AttachServer(self._watch.data)
        except OSError as error:
            if _attach_is_set() or os.environ.get("MEMVIZ_ATTACH_DIR"):
                say(f"warning: this process can't be attached to: {sentence(error)}")

    def _note_leftovers(self) -> None:
        leftovers = self._metrics.leftovers() if self._metrics else Leftovers()
        if self.is_first and self._recording is not None and self._recording.path is not None:
            leftovers = leftovers._replace(recording=str(self._recording.path))
        if leftovers != self._leftovers:
            prepare(leftovers)
            self._leftovers = leftovers

    def _has_work(self) -> bool:
        is_recording = self._recording is not None and not self._recording.failed
        is_asked = self._metrics is not None or self._attach is not None or self._may_listen
        return is_recording or is_asked or self._is_diagnosed

    @property
    def _is_diagnosed(self) -> bool:
        """Whether anyone will read its findings."""
        is_read = self.is_first or self._recording is not None
        return is_read and self._settings.trial is None and self._settings.detail != "counters"

    def _take_a_turn(self) -> None:
        if self._metrics is not None and not self._metrics.begun and self._has_used(gpu=False):
            self._metrics.begin()
        if self._metrics is not None:
            self._metrics.follow_rank()
        if self._may_listen and self._has_used(gpu=False):
            self._listen()
        if self._attach is not None:
            self._attach.admit()
        with self._lock:
            self._update()
        self._note_leftovers()
        if self._is_diagnosed and not self._finished:
            self._keepers.look_for_leaks()
        if not self._has_work():
            self._updates.stop()

    def _update(self, *, checkpoint: bool = False) -> None:
        recording, watch = self._recording, self._watch
        if recording is None or self._finished:
            return
        watch.data.refresh("history" if checkpoint else "recording")
        if recording.begun:
            recording.update(checkpoint=checkpoint)
        elif self._has_used(gpu=False):
            recording.begin_as_worker()

    def _has_used(self, *, gpu: bool) -> bool:
        pools = self._watch.data.read_counters()
        return any(
            (
                pool.counters.allocations
                or pool.counters.failures
                or (pool.polled and not pool.is_idle)
            )
            and (pool.device.startswith("cuda") or not gpu)
            for pool in pools
        )

    def _on_failure(self, pool: int, time_ns: int, nbytes: int, stack: int) -> None:
        self._updates.wake()  # the process may have little time left
        if self._metrics is not None:
            self._metrics.on_failure()
        if not (self._finished or self._is_quiet) and self._settings.trial is None:
            window = self._watch.data.window
            self._failures.report(window, pool, nbytes, stack, any_device=self.is_first)
            if self._is_diagnosed:
                self._keepers.on_failure(stack)

    def _finish(self) -> bool:
        """Returns False if a signal handler has called it while it was running on this thread."""
        if self._finishing._is_owned():  # type: ignore[attr-defined]
            return False
        with self._finishing:
            try:
                if not self._finished:
                    self._sum_up()
            except Exception as error:
                report_fault("summing up the run", error)
        return True

    def _sum_up(self) -> None:
        tell_failures()
        self._watch.data.note_the_programs_end()
        if self._is_diagnosed and not is_ending_by_sigterm():
            error = out_of_memory_in(getattr(sys, "last_value", None))
            self._keepers.finish(has_failed=error is not None)
        self._finish_recording()
        self._updates.stop()
        self._may_listen = False
        if self._attach is not None:
            self._attach.close()
        if self._metrics is not None:
            self._metrics.finish()
        if self.is_first or (not self._is_quiet and self._has_used(gpu=True)):
            started = self._started if self.is_first else None
            say_the_end(self._watch.summary(), self._notes(), self._recording, started)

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
