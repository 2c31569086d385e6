"""`memviz run`: becomes a plain Python on the script, with memviz set to start inside it."""

import dataclasses
import importlib.machinery
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from memviz.capture.origin import RUN_ID
from memviz.job.settings import Settings

_STARTUP = Path(__file__).parents[1] / "job" / "startup"


def run(command: list[str], settings: Settings) -> NoReturn:
    """`command` is what would follow `python`."""
    os.execve(sys.executable, *watched(command, settings))


def watched(command: list[str], settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment of a Python that runs the command under a watch."""
    environment = dict(os.environ)
    options = _interpreter_options(environment)
    # Otherwise Python says what is missing, and no recording is left in the way of the next try.
    if exists(command):
        paths = [str(_STARTUP), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        environment["_MEMVIZ_RUN_PID"] = "next"  # see _memviz_autostart.py
        environment[RUN_ID] = os.urandom(8).hex()
        environment["_MEMVIZ_RUN"] = "\n".join(
            [repr((sys.prefix, sys.hexversion)), json.dumps(dataclasses.asdict(settings))]
        )
    elif command[0] != "-m" and shutil.which(command[0]):
        raise ValueError(
            f"{command[0]} is a program, and run takes what would follow `python`: "
            "memviz run train.py, or memviz run -m pytest"
        )
    return [sys.executable, *options, *command], environment


def _interpreter_options(environment: dict[str, str]) -> list[str]:
    """Those that memviz itself was given, as in `python -u -m memviz run`."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.__stdout__, "write_through", False):
        options.append("-u")
    if sys.flags.ignore_environment:  # which would also ignore our PYTHONPATH
        for name in [name for name in environment if name.startswith("PYTHON")]:
            del environment[name]
    if sys.flags.isolated:
        options += ["-s", "-P"]
    return [option for option in options if option not in ("-E", "-I", "-S")]


def exists(command: list[str]) -> bool:
    if command[0] != "-m":
        return command[0] == "-" or os.path.exists(command[0])
    top = command[1].partition(".")[0]
    in_folder = top and importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    return bool(in_folder or top in sys.modules or (top and importlib.util.find_spec(top)))
