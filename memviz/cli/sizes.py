"""`memviz predict` and `memviz fit`."""

import argparse
import dataclasses
import re
import time

import memviz
from memviz.api.sizes import Forecast, checked_sizes
from memviz.cli import files, outputs
from memviz.cli.run import exists
from memviz.cli.trials import ScriptFailed, Trials
from memviz.job.messages import say
from memviz.job.trial import SIZE
from memviz.model.tables import printable
from memviz.model.units import counted, format_bytes
from memviz.whatif.scaling.figures import MeasuredRun
from memviz.whatif.scaling.search import SIZES, Search

STEPS = 4


def _whole(text: str) -> int:
    if not re.fullmatch(r"\s*0*[1-9]\d{0,11}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _wholes(text: str) -> list[int]:
    return [_whole(part) for part in re.split(r"[,;\s]+", text.strip(" ,;"))]


def _sized_file(text: str) -> tuple[int, str]:
    size, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size and its run, as in 2=a.memviz")
    return _whole(size), path


def _add_shared_options(parser: argparse.ArgumentParser, capacity: str) -> None:
    add = parser.add_argument
    words = f"what the pool may reserve (default: {capacity})"
    add("--capacity", metavar="SIZE", type=files.size, help=words)
    add("--json", action="store_true", help=outputs.JSON_HELP)
    add("--plot", metavar="IMAGE", help=outputs.PLOT_HELP)


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    runs, at = "a size, and its recording or snapshot", "a size to predict; may be repeated"
    add("runs", metavar="N=FILE", nargs="+", type=_sized_file, help=runs)
    add("--at", metavar="N", type=_wholes, action="extend", help=at)
    _add_shared_options(parser, "without --at, what the largest run could have had")
    add("--pool", metavar="NAME", help="the pool to predict (default: that with the highest peak)")
    add("--device", help="such as cuda:1 (default: that with the highest peak)")


def predict(options: argparse.Namespace) -> None:
    checked_sizes(size for size, _ in options.runs)
    draw = outputs.drawing_to(options.plot)
    where = {"pool": options.pool, "device": options.device}
    result = memviz.predict(dict(options.runs), options.at, options.capacity, **where)
    draw(result)
    outputs.print_result(result, options.json)


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "memviz fit [options] (script.py | -m module) [arguments, one with {n}]"
    add = parser.add_argument
    add("--sizes", metavar="N,N,N", type=_wholes, help="the small sizes to run (default: 2,3,4)")
    words = f"end each run after N optimiser steps (default: {STEPS})"
    add("--steps", metavar="N", type=_whole, default=STEPS, help=words)
    _add_shared_options(parser, "the script's own cap, or what the GPU has room for")


def fit(options: argparse.Namespace) -> int:
    """Returns the exit status: 1 if no size fits."""
    command, sizes = options.command, checked_sizes(options.sizes or SIZES)
    if not any(SIZE in word for word in command[1 + (command[:1] == ["-m"]) :]):
        raise ValueError(
            f"fit needs a script, and {SIZE} where the size goes among its arguments: "
            f"memviz fit train.py --batch-size {SIZE}"
        )
    script = command[command[0] == "-m"]
    if command[0] == "-" or not exists(command):
        raise ValueError(f"There is no script {script}. fit takes what would follow `python`.")
    draw, began = outputs.drawing_to(options.plot), time.monotonic()
    say(
        f"fit runs {script} several times: at sizes {', '.join(map(str, sorted(sizes)))}, and then "
        "at the largest that it predicts to fit.",
        f"Each run is killed after {counted(options.steps, 'optimiser step')}, or runs to its end "
        "if it has fewer. Files that the script writes until then are kept.",
    )

    def tell(run: MeasuredRun) -> None:
        peak = f"fits, and reserved {format_bytes(run.peak_reserved_bytes)}"
        seconds = time.monotonic() - began
        say(f"size {run.size:,} {peak if run.fits else 'does not fit'} ({seconds:.0f} s)")

    try:
        with Trials(command, options.steps, options.capacity, len(sizes) + 1) as trials:
            found = Search(trials.run_at, options.capacity, tell).find(sizes)
    except ScriptFailed as error:
        say(str(error), *map(printable, error.last_lines))
        return 2
    notes = [
        f"Each run ended after {counted(options.steps, 'optimiser step')}, so what comes later, "
        "such as an evaluation or a longer input, is not covered."
    ] * trials.was_stopped
    if not found.largest_size and trials.last_failure is not None:
        findings = trials.last_failure.summary().findings
        notes += [line for each in findings[:1] for line in each.message.split("\n")]
    result = Forecast(**vars(dataclasses.replace(found, notes=(*notes, *found.notes))))
    outputs.print_result(result, options.json)
    draw(result)
    return 0 if result.largest_size else 1
