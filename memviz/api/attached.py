"""`attach()`: a run that is live in another process."""

import dataclasses
import json
import socket
import threading
import time
from typing import Any, Self

from memviz.api.recording import Run
from memviz.capture import sockets
from memviz.capture.processes import is_running, is_stopped
from memviz.capture.recorder import HISTORY_EVENTS
from memviz.formats.recording import chunks
from memviz.formats.recording.reader import NameTables, batch_in
from memviz.history.run_data import FileData
from memviz.ledger._native import History
from memviz.ledger.playback import Playback, batches_of
from memviz.model.readings import Part, Reading
from memviz.model.units import whole_number

PATIENCE_SECONDS, PATIENCE_IF_STOPPED_SECONDS = 30.0, 1.0
# A view waits at least this long between questions, and takes at most this share of the job's time.
LEAST_SECONDS_BETWEEN, SHARE_OF_THE_JOB = 0.5, 0.02

HOW_TO_START = (
    "Start the job with `memviz run train.py`, or with MEMVIZ_ATTACH=1 in its environment."
)


def attach(pid: int) -> "Attached":
    """Looks into a process of yours that runs under `memviz run`, or with `MEMVIZ_ATTACH=1`.

    The result has a watch's summary, dashboard and other answers, each as of when you ask.
    Raises `ProcessLookupError` if there is no such process to look into.
    """
    return Attached(RemoteData(pid))


class Attached(Run):
    """Once its process has ended, it keeps the last figures that it got."""

    def __init__(self, data: "RemoteData") -> None:
        self.data: RemoteData = data

    @property
    def _name(self) -> str:
        return f"process {self.data.pid}"

    def stop(self) -> None:
        """Stops asking, and freezes the figures and the view. The job goes on."""
        self.data.close("stopped")
        if self._view is not None:
            self._view.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<memviz view of {self._name}, {'live' if self.data.is_live else self.data.label}>"


class RemoteData(FileData):
    """The `RunData` of another process. Each answer from it replaces the playback. It lists only
    the keepers that the job has found by itself, since a search on request would pause the job."""

    def __init__(
        self, pid: int, *, with_events: bool = True, patience: float = PATIENCE_SECONDS
    ) -> None:
        self.pid, self.label, self.is_live = whole_number("pid", pid, 1, 2**31 - 1), "", True
        self._question = json.dumps({"events": with_events}).encode() + b"\n"
        self._names, self._history = NameTables(), History(HISTORY_EVENTS * with_events, live=False)
        self._lock, self._due, self._answers = threading.RLock(), 0.0, 0
        self._socket = socket.socket(socket.AF_UNIX)
        self._file = self._socket.makefile("rb")
        try:
            self._connect(patience)
        except BaseException:
            self.close("")
            raise

    def _connect(self, patience: float) -> None:
        # A stopped one is still asked: the socket may belong to that pid in another container.
        was_stopped = is_stopped(self.pid)
        self._socket.settimeout(PATIENCE_IF_STOPPED_SECONDS if was_stopped else patience)
        try:
            self._socket.connect(str(sockets.path_of(self.pid)))
            if not sockets.is_of_this_user(self._socket):
                raise PermissionError(f"The socket of process {self.pid} is another user's.")
            self._ask()
            self._socket.settimeout(patience)
        except (FileNotFoundError, ConnectionRefusedError):
            if not is_running(self.pid):
                raise ProcessLookupError(f"There is no process {self.pid}.") from None
            message = f"Process {self.pid} is not watched, or is not yours. {HOW_TO_START}"
            raise ProcessLookupError(message) from None
        except (TimeoutError, BlockingIOError):
            message = (
                f"is stopped, so it can't answer. Resume it with `kill -CONT {self.pid}`."
                if was_stopped
                else f"did not answer in {patience:g} s. It may be in a call that holds the GIL."
            )
            raise TimeoutError(f"Process {self.pid} {message}") from None
        except (ConnectionError, chunks.Cut, chunks.Damage):
            message = f"Process {self.pid} has ended, or has too many readers already."
            raise ConnectionError(message) from None

    def _ask(self) -> None:
        self._socket.sendall(self._question)
        found: dict[bytes, Any] = {}
        batches = []
        while (chunk := chunks.read_chunk(self._file, 2**40)).kind != chunks.END:
            if chunk.kind == chunks.NAMES:
                self._names.add(chunks.decode(chunk.unpack()))
            elif chunk.kind == chunks.EVENTS:
                batches.append(batch_in(chunk, chunks.VERSION))
            else:
                found[chunk.kind] = chunks.decode(chunk.unpack())
        rest = chunk.time_ns / 1e9 / SHARE_OF_THE_JOB if self._answers else 0
        self._due = time.monotonic() + max(LEAST_SECONDS_BETWEEN, min(rest, 10))
        if chunks.CHECKPOINT in found:
            playback = Playback.restore(found[chunks.CHECKPOINT], self._names.names())
            for batch in batches:
                self._history.append(batch.unpack(), batch.first)
            self._history.append(b"", playback.cursor)
            playback.origin = found[chunks.ORIGIN]
            playback.pieces = batches_of(self._history, playback.start_cursor)
            self._playback, self._answers = playback, self._answers + 1

    def close(self, label: str) -> None:
        with self._lock:
            if self.is_live:
                self.label, self.is_live = label, False
                self._file.close()
                self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close("")

    def catch_up(self) -> None:
        with self._lock:
            try:
                if self.is_live:
                    self._ask()
            except BaseException as error:  # half an answer is of no use
                how = "does not answer" if isinstance(error, TimeoutError) else "has gone"
                self.close(f"Process {self.pid} {how}. These are its last figures.")
                remarks = self._playback.remarks
                notes = (*remarks.notes, self.label)
                self._playback.remarks = dataclasses.replace(remarks, notes=notes, cut_short=True)
                if not isinstance(error, OSError | chunks.Cut | chunks.Damage):
                    raise

    def revision(self) -> object:
        if time.monotonic() >= self._due:
            self.catch_up()
        return self._answers, self.is_live

    def read(self, *parts: Part) -> Reading:
        return self.freeze().read(*parts)

    def peek(self, *parts: Part) -> Reading:
        return self._playback.read(*parts)

    def freeze(self) -> Playback:
        self.catch_up()
        return self._playback

    def latest(self) -> Playback:
        """The last answer, without asking the process again."""
        return self._playback

    def history(self) -> History:
        return self._history
