"""Parses the command line. Exit 0 is success, and 2 is bad usage."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from memviz import __version__
from memviz.cli.demo import demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="memviz", description="See what holds your GPU memory.")
    parser.add_argument("--version", action="version", version=f"memviz {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser(
        "demo", help="run array work through the pools and synced memory, and print the summary"
    ).set_defaults(run=demo)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tables have characters that ASCII lacks
    try:
        options.run()
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would try the pipe again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
