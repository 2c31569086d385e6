"""What a process does when it is part of one trial of `memviz fit`.

A trial ends by SIGKILL to all its processes, so that none of the script's handlers, `finally`
blocks or exit functions can save a half-trained model over a real one.
"""

import ast
import atexit
import functools
import importlib.machinery
import json
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from memviz.capture.imports import when_imported
from memviz.capture.patches import Patches
from memviz.capture.source import step_listeners
from memviz.libraries.controls import Controls, all_controls

SIZE = "{n}"
OUTCOME_FILE = "outcome.json"
MARKER = "_MEMVIZ_TRIAL"
"""The variable that has the trial's folder, in each of its processes and in no other."""

Ending = Literal["steps", "out of memory"]


class Plan(NamedTuple):
    steps: int
    capacity_bytes: int | None
    pipe: int
    """The first process reads its size from this descriptor, and ends the trial if it closes."""


class Trial:
    def __init__(self, plan: Plan, finish_recording: Callable[[], str | None]) -> None:
        self._plan, self._finish_recording = plan, finish_recording
        self._folder, self._steps, self._caps = os.environ[MARKER], 0, ExitStack()
        self._ending = threading.Lock()

    def start(self, *, is_first: bool) -> None:
        step_listeners.append(self._on_step)
        for library, controls in all_controls():
            when_imported(library.module, functools.partial(self._control, controls))
        threading._register_atexit(self._on_exit)  # type: ignore[attr-defined]
        if is_first:
            _import_ahead(sys.argv[0])
            if not (size := os.read(self._plan.pipe, 64).decode()):
                end_trial(self._folder)
            sys.argv[:] = [word.replace(SIZE, size) for word in sys.argv]
            threading.Thread(target=self._end_with_the_parent, name="memviz", daemon=True).start()

    def _end_with_the_parent(self) -> None:
        with suppress(OSError):
            os.read(self._plan.pipe, 1)
            end_trial(self._folder)

    def _control(self, controls: Controls) -> None:
        # Only a Python error ends the trial, and not a failure that cuDNN recovers from.
        Patches().on_making(controls.out_of_memory_error(), lambda _: self._end("out of memory"))
        if self._plan.capacity_bytes:
            self._caps.enter_context(controls.capped(self._plan.capacity_bytes))

    def _on_step(self) -> None:
        self._steps += 1
        if self._steps >= self._plan.steps:
            self._end("steps")

    def _end(self, ending: Ending) -> NoReturn:
        self._ending.acquire()  # any other thread waits here to be killed
        try:
            outcome = json.dumps([ending, self._finish_recording()])
            (draft := Path(self._folder, str(os.getpid()))).write_text(outcome)
            draft.replace(Path(self._folder, OUTCOME_FILE))
        finally:
            end_trial(self._folder)

    def _on_exit(self) -> None:
        """The script has ended by itself. Python goes on to exit, so that its status is seen."""
        atexit._clear()
        # One of those would have told weakref's finalisers not to run as the modules are torn down.
        weakref.finalize._shutdown = True  # type: ignore[attr-defined]
        self._finish_recording()


def _import_ahead(script: str) -> None:
    """Runs the imports that the script begins with, up to its first of its own modules. Most of a
    trial's time goes on those, and this way they run while it waits for its turn."""
    folder = os.path.dirname(os.path.realpath(script))
    with suppress(Exception):  # the script will meet the same error, and tell of it
        tree = ast.parse(Path(script).read_bytes())
        for statement in tree.body[ast.get_docstring(tree) is not None :]:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                return
            names = [alias.name for alias in statement.names]
            names = [statement.module or ""] if isinstance(statement, ast.ImportFrom) else names
            tops = (name.partition(".")[0] for name in names)
            if any(importlib.machinery.PathFinder.find_spec(top, [folder]) for top in tops):
                return
            exec(compile(ast.Module([statement], []), script, "exec"), {})


def kill_processes_of(folder: str) -> None:
    """Kills a trial's other processes. They are stopped first, so none reacts to another's end."""
    marker, found = os.fsencode(f"{MARKER}={folder}"), set[int]()
    while more := {pid for pid in _pids() if pid not in found and marker in _environment(pid)}:
        _signal(more, signal.SIGSTOP)
        found |= more
    _signal(found, signal.SIGKILL)


def end_trial(folder: str) -> NoReturn:
    try:
        kill_processes_of(folder)
    finally:
        os.killpg(0, signal.SIGKILL)
    raise AssertionError


def _pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}


def _environment(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return []


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
