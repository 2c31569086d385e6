"""Parses the command line. Exit 0 is success, 1 a gate that fails, and 2 is bad usage or input."""

import argparse
import io
import itertools
import os
import sys
from collections.abc import Sequence

import memviz
from memviz.analysis.finding import KINDS
from memviz.api.ranks import Recordings
from memviz.api.recording import MAX_UNPACKED_BYTES, Run, open_file
from memviz.cli import files, ranks, sizes, top
from memviz.cli.run import run
from memviz.job.messages import SPELL_OUT, say
from memviz.job.settings import OPTIONS, add_options, settings_from
from memviz.model.errors import sentence
from memviz.model.units import format_exact

# For the commands that take a script's own arguments after theirs.
_OPTIONS_WITH_VALUES = {
    "run": ("-o", *(option.flag for option in OPTIONS)),
    "fit": ("--sizes", "--capacity", "--steps", "--plot"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="memviz", description="See what holds your GPU memory.")
    parser.add_argument("--version", action="version", version=f"memviz {memviz.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, does, add_its_options, action in _COMMANDS:
        command = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        command.set_defaults(action=action)
        add_its_options(command)
    ours, theirs = _split(list(sys.argv[1:] if arguments is None else arguments))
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
    """Our options and the script's command, of which argparse would take parts."""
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


def _run_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "memviz run [options] (script.py | -m module) [arguments]"
    add_options(parser)


def _run(options: argparse.Namespace) -> None:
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
    run(options.command, settings)


def _file_options(parser: argparse.ArgumentParser, count: str | None = None) -> None:
    kinds = "a recording, a PyTorch snapshot or an RMM log, gzipped or not"
    parser.add_argument("file", metavar="FILE", nargs=count, help=kinds)
    parser.add_argument(
        "--max-unpacked",
        metavar="SIZE",
        type=files.size,
        default=MAX_UNPACKED_BYTES,
        help=f"refuse a file that unpacks to more (default: {format_exact(MAX_UNPACKED_BYTES)})",
    )


def _file_or_pid_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser, "*")
    parser.add_argument("--pid", type=int, help="look into this running process, and read no file")


def _one_run(options: argparse.Namespace) -> Run | None:
    """None if there are several."""
    if (options.pid is None) == (not options.file):
        raise ValueError("Give a FILE or a folder, or else --pid.")
    if options.pid is not None:
        return memviz.attach(options.pid)
    if len(options.file) > 1 or os.path.isdir(os.path.expanduser(options.file[0])):
        return None
    return open_file(options.file[0], options.max_unpacked)


def _summary_options(parser: argparse.ArgumentParser) -> None:
    _file_or_pid_options(parser)
    parser.epilog = "Given a folder or several files, it shows the ranks side by side."
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON, not tables")
    add("--at", metavar="MOMENT", help=f"show who held what then: {_MOMENTS}")
    add("--fail-on", metavar="KIND", action="append", choices=KINDS, help=_FAIL_ON_HELP)
    add("--max-peak", metavar="SIZE", type=files.size, help="exit 1 if a pool ever had more in use")


_MOMENTS = "peak, end, a mark's name, or seconds from the start"
_FAIL_ON_HELP = f"exit 1 on such a finding; may be repeated. One of: {', '.join(KINDS)}"


def _summary(options: argparse.Namespace) -> int:
    if (one := _one_run(options)) is None:
        if options.at is not None:
            raise ValueError("--at takes one file, not a folder or several.")
        gates = options.fail_on or (), options.max_peak
        return ranks.summary(options.file, options.json, *gates, options.max_unpacked)
    return files.summary(
        one,
        at=options.at,
        as_json=options.json,
        fail_on=options.fail_on or (),
        max_peak_bytes=options.max_peak,
    )


def _diff_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "memviz diff [options] (BEFORE AFTER | FILE --marks FIRST SECOND)"
    _file_options(parser, "+")
    add = parser.add_argument
    add("--marks", nargs=2, metavar=("FIRST", "SECOND"), help="compare two moments of one file")
    add("--at", metavar="MOMENT", default="peak", help=f"for two files: {_MOMENTS} (default: peak)")
    add("-o", "--output", metavar="OUT", help="also write a page with both dashboards")
    add("--json", action="store_true", help="print JSON, not tables")


def _diff(options: argparse.Namespace) -> None:
    asked = options.marks, options.at, options.json, options.output
    files.diff(options.file, *asked, options.max_unpacked)


def _whatif_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser)
    add = parser.add_argument
    add("--allocator", metavar="SPEC", action="append", default=[], help=_ALLOCATOR_HELP)
    add("--capacity", metavar="SIZE", type=files.size, help=_CAPACITY_HELP)
    add("--checkpoint", metavar="LAYERS", nargs="?", const=True, help=_CHECKPOINT_HELP)
    add("--pool", metavar="NAME", help="the pool to replay (default: that with the highest peak)")
    add("--device", help="such as cuda:1 (default: each of the pool's)")
    add("--json", action="store_true", help="print JSON, not tables")
    add("--plot", metavar="IMAGE", help="also draw it, in a .png, .svg or .pdf file")
    add("-o", "--output", metavar="OUT", help="save the first row's replay as a recording")


_ALLOCATOR_HELP = (
    "pytorch, pytorch:SETTINGS, cupy, arena, bucket, bucket:round, direct or file.py:Class; may be "
    "repeated (default: search for the best that you can apply)"
)
_CHECKPOINT_HELP = (
    "predict the peak with these layers checkpointed: a glob such as 'model.layers.*', or a class "
    "(default: the fewest that fit)"
)
_CAPACITY_HELP = "what the pool may reserve (default: what the run was seen to have)"


def _whatif(options: argparse.Namespace) -> None:
    files.what_if(
        options.file,
        options.allocator,
        capacity_bytes=options.capacity,
        checkpoint=options.checkpoint,
        where=(options.pool, options.device),
        as_json=options.json,
        image=options.plot,
        output=options.output,
        max_unpacked_bytes=options.max_unpacked,
    )


def _report_options(parser: argparse.ArgumentParser) -> None:
    _file_or_pid_options(parser)
    parser.epilog = "Given a folder or several files, it shows the ranks side by side."
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="OUT", help="the HTML file")
    add("--capacity", metavar="SIZE", type=files.size, help=f"for its what-if, {_CAPACITY_HELP}")


def _report(options: argparse.Namespace) -> None:
    files.check_that_only_a_page_is_lost(options.output)
    shown = _one_run(options) or Recordings(options.file, options.max_unpacked)
    shown.report(options.output, overwrite=True, capacity_bytes=options.capacity)


def _export_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser)
    add = parser.add_argument
    add("--to", required=True, choices=("perfetto", "csv"), help="the format")
    add("--table", choices=("events", "blocks", "sites"), help="for csv (default: events)")
    add("-o", "--output", required=True, metavar="OUT", help="a file, or - for standard output")


def _export(options: argparse.Namespace) -> None:
    files.export(options.file, options.to, options.table, options.output, options.max_unpacked)


def _demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="OUT", help="also write its dashboard to an HTML file")


def _demo(options: argparse.Namespace) -> None:
    from memviz.cli.demo import demo

    demo(options.report)


_COMMANDS = (
    ("run", "run a script under a watch, and print a summary at its end", _run_options, _run),
    ("summary", "print a file's pools, top sites and findings", _summary_options, _summary),
    ("top", "show running jobs' memory live in the terminal", top.add_options, top.top),
    ("diff", "compare two files, or two marks in one, by site", _diff_options, _diff),
    (
        "whatif",
        "predict what other allocators and settings would reserve",
        _whatif_options,
        _whatif,
    ),
    (
        "predict",
        "predict the peak at another size, from runs at a few small ones",
        sizes.add_predict_options,
        sizes.predict,
    ),
    (
        "fit",
        "find the largest size that fits, by running a script several times",
        sizes.add_fit_options,
        sizes.fit,
    ),
    ("report", "write the dashboard as one HTML file that opens offline", _report_options, _report),
    ("export", "write a file as a Perfetto trace or as CSV", _export_options, _export),
    ("demo", "run array work through the pools and synced memory", _demo_options, _demo),
)
