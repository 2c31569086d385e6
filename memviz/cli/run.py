"""`memviz run`: becomes a plain Python on the script, with memviz set to start inside it."""

import argparse
import dataclasses
import importlib.machinery
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from memviz.capture.origin import RUN_ID
from memviz.job.messages import say
from memviz.job.settings import Settings, add_options, settings_from

_STARTUP = Path(__file__).parents[1] / "job" / "startup"


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "memviz run [options] (script.py | -m module) [arguments]"
    add_options(parser)


def run(options: argparse.Namespace) -> NoReturn:
    if options.command in ([], ["-m"]):
        raise ValueError("run needs a script, or -m and a module: memviz run train.py")
    settings = settings_from(vars(options))
    if settings.output == os.path.realpath(options.command[0]):
        raise ValueError("-o names the script itself.")
    pairs = itertools.pairwise(options.command)
    if not settings.output and any(a == "-o" and b.endswith(".memviz") for a, b in pairs):
        say("warning: -o after the script is the script's own, so nothing is recorded.")
    if not settings.has_metrics and (options.metrics_host or options.metrics_sites):
        say("warning: no metrics are served without --metrics-port.")
    os.execve(sys.executable, *watched(options.command, settings))


def watched(command: list[str], settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment that run `python COMMAND` under a watch."""
    environment = dict(os.environ)
    options = _interpreter_options(environment)
    # A missing script is left to Python to report, unwatched, so that no empty recording is made.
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
