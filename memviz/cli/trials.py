"""Runs a script at one size after another, for `memviz fit`."""

import json
import os
import signal
import subprocess
import tempfile
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import memviz
from memviz.cli.run import watched
from memviz.job.settings import Settings
from memviz.job.trial import MARKER, OUTCOME_FILE, Plan, kill_processes_of
from memviz.ledger.playback import Playback

LINES_SHOWN = 20
# Words in a script's output that mean it ran out of memory outside a pool, as in cuBLAS.
_NO_ROOM = (b"out of memory", b"_ALLOC_FAILED", b"OutOfMemoryError")


class ScriptFailed(ValueError):
    def __init__(self, message: str, last_lines: list[str]) -> None:
        super().__init__(message)
        self.last_lines = last_lines


class _Started(NamedTuple):
    process: subprocess.Popen[bytes]
    folder: Path
    pipe: int


class Trials(ExitStack):
    """Starts `expected` processes at once, which do their imports while they wait their turn."""

    def __init__(self, command: list[str], steps: int, capacity: int | None, expected: int) -> None:
        super().__init__()
        self._command, self._steps, self._capacity = command, steps, capacity
        self._expected, self._waiting = expected, deque[_Started]()
        self.last_failure: memviz.Recording | None = None
        self.was_stopped = False

    def _start(self) -> _Started:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="memviz-fit-")))
        theirs, ours = os.pipe()
        self.callback(os.close, ours)
        plan = Plan(self._steps, self._capacity, theirs)._asdict()
        settings = Settings(output=str(folder / "run.memviz"), detail="full", trial=plan)
        arguments, environment = watched(self._command, settings)
        with (folder / "output").open("wb") as output, open(theirs, "rb"):
            process = subprocess.Popen(
                arguments,
                env={"WANDB_MODE": "disabled", **environment, MARKER: str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs],
                start_new_session=True,  # so that Ctrl-C does not reach its handlers
            )
        self.callback(_kill, started := _Started(process, folder, ours))
        return started

    def run_at(self, size: int) -> Playback | None:
        while len(self._waiting) < max(self._expected, 1):
            self._waiting.append(self._start())
        self._expected -= 1
        process, folder, pipe = started = self._waiting.popleft()
        with suppress(BrokenPipeError):
            os.write(pipe, str(size).encode())
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        _kill(started)
        ending = path = None
        with suppress(FileNotFoundError):
            ending, path = json.loads((folder / OUTCOME_FILE).read_text())
        if ending is None and process.returncode:
            lines = (folder / "output").read_bytes().splitlines()[-LINES_SHOWN:]
            if any(words in line for line in lines for words in _NO_ROOM):
                return None
            raise ScriptFailed(
                f"At size {size} the script ended with status {process.returncode}, but did not "
                "run out of GPU memory. Its last lines were:",
                [line.decode(errors="replace") for line in lines],
            )
        recording = memviz.open(path or max(folder.glob("*.memviz"), key=os.path.getsize))
        self.was_stopped |= ending == "steps"
        if ending == "out of memory":
            self.last_failure = recording
            return None
        return recording.data.freeze()


def _kill(started: _Started) -> None:
    if started.process.returncode is None:  # once it is reaped, its group id may be reused
        kill_processes_of(str(started.folder))
        with suppress(ProcessLookupError):
            os.killpg(started.process.pid, signal.SIGKILL)
        started.process.wait()
