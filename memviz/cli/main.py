"""Parses the command line. Exit 0 is success, 1 a gate that fails, and 2 is bad usage or input."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import memviz
from memviz.job.messages import SPELL_OUT, say
from memviz.job.settings import OPTIONS
from memviz.model.errors import sentence

# Each command's module, which is imported only when that command is given, and its help.
# For `diff`, the module has `add_diff_options(parser)` and `diff(options)`, and so on.
_COMMANDS = {
    "run": ("run", "run a script under a watch, and print a summary at its end"),
    "summary": ("files", "print a file's pools, top sites and findings"),
    "top": ("top", "show running jobs' memory live in the terminal"),
    "diff": ("files", "compare two files, or two marks in one, by site"),
    "whatif": ("files", "predict what other allocators and settings would reserve"),
    "predict": ("sizes", "predict the peak at another size, from runs at a few small ones"),
    "fit": ("sizes", "find the largest size that fits, by running a script several times"),
    "report": ("files", "write the dashboard as one HTML file that opens offline"),
    "export": ("files", "write a file as a Perfetto trace or as CSV"),
    "demo": ("demo", "run array work through the pools and synced memory"),
}
# For the commands that take a script's own arguments after theirs.
_OPTIONS_WITH_VALUES = {
    "run": ("-o", *(option.flag for option in OPTIONS)),
    "fit": ("--sizes", "--capacity", "--steps", "--plot"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="memviz", description="See what holds your GPU memory.")
    parser.add_argument("--version", action="version", version=f"memviz {memviz.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    ours, theirs = _split(list(sys.argv[1:] if arguments is None else arguments))
    chosen = next((word for word in ours if not word.startswith("-")), None)
    for name, (home, does) in _COMMANDS.items():
        command = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"memviz.cli.{home}")
            command.set_defaults(action=getattr(module, name))
            getattr(module, f"add_{name}_options")(command)
    options, unknown = parser.parse_known_args(ours, argparse.Namespace(command=theirs))
    if unknown:
        hint = ". Python's own options go first: python -u -m memviz run" * (ours[0] == "run")
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=SPELL_OUT)
    status = 0
    try:
        status = options.action(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would try the pipe again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MemoryError, OSError, ValueError) as error:
        say(sentence(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separates memviz's own arguments from the script's command, which argparse must not see."""
    index = 1
    while index < len(arguments) and arguments[0] in _OPTIONS_WITH_VALUES:
        word, rest = arguments[index], arguments[index + 1 :]
        if word == "--":
            return arguments[:index], rest
        if word.startswith("-m") and word != "-m":
            return arguments[:index], ["-m", word[2:], *rest]
        if word in ("-m", "-") or not word.startswith("-"):
            return arguments[:index], arguments[index:]
        index += 2 if word in _OPTIONS_WITH_VALUES[arguments[0]] else 1
    return arguments, []
