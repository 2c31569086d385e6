"""The commands that read a file: `memviz summary`, `diff`, `whatif`, `report` and `export`."""

import argparse
import errno
import functools
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Any, BinaryIO

import memviz
from memviz.analysis.finding import KINDS
from memviz.analysis.gates import blind_spots, broken_gates, has_seen_work, nothing_was_seen
from memviz.analysis.summary import Summary
from memviz.api.pages import RunsCompared
from memviz.api.ranks import Recordings
from memviz.api.recording import MAX_UNPACKED_BYTES, Run, is_folder, open_file
from memviz.cli import outputs
from memviz.formats.files import resolved, written_whole
from memviz.job.messages import say
from memviz.model.progress import Progress
from memviz.model.tables import printable
from memviz.model.units import format_exact, parse_size

_WATCH_MORE = "Name the job's library when you record it, as in `memviz run --watch numpy`."
_MOMENTS = "peak, end, a mark's name, or seconds from the start"
_FAIL_ON_HELP = f"exit 1 on such a finding; may be repeated. One of: {', '.join(KINDS)}"
_ALLOCATOR_HELP = (
    "pytorch, pytorch:SETTINGS, cupy, arena, bucket, bucket:round, direct or file.py:Class; may be "
    "repeated (default: search for the best that you can apply)"
)
_CHECKPOINT_HELP = (
    "predict the peak with these layers checkpointed: a glob such as 'model.layers.*', or a class "
    "(default: the fewest that fit)"
)
_CAPACITY_HELP = "what the pool may reserve (default: what the run was seen to have)"


def size(text: str) -> int:
    try:
        return max(parse_size(text), 1)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _file_options(parser: argparse.ArgumentParser, count: str | None = None) -> None:
    kinds = "a recording, a PyTorch snapshot or an RMM log, gzipped or not"
    parser.add_argument("file", metavar="FILE", nargs=count, help=kinds)
    parser.add_argument(
        "--max-unpacked",
        metavar="SIZE",
        type=size,
        default=MAX_UNPACKED_BYTES,
        help=f"refuse a file that unpacks to more (default: {format_exact(MAX_UNPACKED_BYTES)})",
    )


def _file_or_pid_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser, "*")
    parser.add_argument("--pid", type=int, help="look into this running process, and read no file")
    parser.epilog = "Given a folder or several files, it shows the ranks side by side."


def _open(options: argparse.Namespace) -> Run | Recordings:
    if (options.pid is None) == (not options.file):
        raise ValueError("Give a FILE or a folder, or else --pid.")
    if options.pid is not None:
        return memviz.attach(options.pid)
    source = options.file if len(options.file) > 1 else options.file[0]
    return memviz.open(source, max_unpacked_bytes=options.max_unpacked)


def _moment(text: str, recording: Run) -> str | float:
    """Seconds, unless a mark has that name."""
    is_seconds = re.fullmatch(r"\d+\.?\d*s?|\.\d+s?", text)
    if is_seconds and all(mark.name != text for mark in recording.data.read().marks):
        return float(text.removesuffix("s"))
    return text


def add_summary_options(parser: argparse.ArgumentParser) -> None:
    _file_or_pid_options(parser)
    add = parser.add_argument
    add("--json", action="store_true", help=outputs.JSON_HELP)
    add("--at", metavar="MOMENT", help=f"show who held what then: {_MOMENTS}")
    add("--fail-on", metavar="KIND", action="append", choices=KINDS, help=_FAIL_ON_HELP)
    add("--max-peak", metavar="SIZE", type=size, help="exit 1 if a pool ever had more in use")


def summary(options: argparse.Namespace) -> int:
    """Returns the exit status: 1 if a gate fails, 2 if one can't tell or a file can't be read."""
    has_folder = any(map(is_folder, options.file))
    if options.at is not None and (has_folder or len(options.file) > 1):
        raise ValueError("--at takes one file, not a folder or several.")
    if isinstance(run := _open(options), Run):
        result = run.summary()
        shown = result if options.at is None else run.breakdown(_moment(options.at, run))
        return _print_and_judge(options, shown, {"": result})
    for problem in run.problems:
        say(problem)
    ranks = run.summary()
    summaries = {f"{ranks.labels[p.file]}: ": p.summary for p in ranks.processes}
    # A folder should hold every rank of its job. Files named one by one need not.
    status = _print_and_judge(options, ranks, summaries, ranks.missing if has_folder else ())
    return 2 if run.problems else status


def _print_and_judge(
    options: argparse.Namespace,
    shown: Any,
    summaries: Mapping[str, Summary],
    missing_ranks: Sequence[str] = (),
) -> int:
    """A summary's key, such as "rank 2: ", is the prefix of its messages."""
    fail_on, max_peak_bytes = options.fail_on or (), options.max_peak
    # The gates are judged before printing, so that a closed pipe does not change the status.
    broken = [
        (whose, gate)
        for whose, result in summaries.items()
        for gate in broken_gates(result, fail_on, max_peak_bytes)
    ]
    blind = [
        f"{whose}{spot}"
        for whose, result in summaries.items()
        for spot in blind_spots(result, fail_on, max_peak_bytes)
    ]
    if fail_on or max_peak_bytes is not None:
        # A job's helper processes may use no pool, so long as some process does.
        if not any(map(has_seen_work, summaries.values())):
            blind.append(nothing_was_seen(next(iter(summaries.values())), _WATCH_MORE))
        cure = "Give every rank's, or name the files that are to be judged."
        blind += [f"there is no recording of {rank}. {cure}" for rank in missing_ranks[:1]]
    with suppress(BrokenPipeError) if broken or blind else nullcontext():
        outputs.print_result(shown, options.json)
        sys.stdout.flush()
    for whose, gate in broken:
        first, *rest = map(printable, gate.split("\n"))
        say(f"{whose}failed on {first}", *(rest if gate.startswith("peak") else ()))
    for spot in () if broken else blind:
        say(printable(f"the gate can't tell: {spot}"))
    return 1 if broken else 2 if blind else 0


def add_diff_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "memviz diff [options] (BEFORE AFTER | FILE --marks FIRST SECOND)"
    _file_options(parser, "+")
    add = parser.add_argument
    add("--marks", nargs=2, metavar=("FIRST", "SECOND"), help="compare two moments of one file")
    add("--at", metavar="MOMENT", default="peak", help=f"for two files: {_MOMENTS} (default: peak)")
    add("-o", "--output", metavar="OUT", help="also write a page with both dashboards")
    add("--json", action="store_true", help=outputs.JSON_HELP)


def diff(options: argparse.Namespace) -> None:
    marks, page = options.marks, options.output
    if len(options.file) != (1 if marks else 2):
        raise ValueError("diff takes two files, or one file and --marks FIRST SECOND.")
    if page is not None:
        if marks:
            raise ValueError("-o goes with two files, and not with --marks.")
        outputs.check_that_only_a_page_is_lost(page)
    *before, after = (open_file(file, options.max_unpacked) for file in options.file)
    if marks:
        compared = after.diff(_moment(marks[0], after), _moment(marks[1], after))
    else:
        compared = after.diff(before[0], _moment(options.at, after))
    if page is not None and isinstance(compared, RunsCompared):
        compared.report(page, overwrite=True)
    outputs.print_result(compared, options.json)


def add_whatif_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser)
    add = parser.add_argument
    add("--allocator", metavar="SPEC", action="append", default=[], help=_ALLOCATOR_HELP)
    add("--capacity", metavar="SIZE", type=size, help=_CAPACITY_HELP)
    add("--checkpoint", metavar="LAYERS", nargs="?", const=True, help=_CHECKPOINT_HELP)
    add("--pool", metavar="NAME", help="the pool to replay (default: that with the highest peak)")
    add("--device", help="such as cuda:1 (default: each of the pool's)")
    add("--json", action="store_true", help=outputs.JSON_HELP)
    add("--plot", metavar="IMAGE", help=outputs.PLOT_HELP)
    add("-o", "--output", metavar="OUT", help="save the first row's replay as a recording")


def whatif(options: argparse.Namespace) -> None:
    draw, output = outputs.drawing_to(options.plot), options.output
    if output is not None and os.path.lexists(resolved(output)):
        raise FileExistsError(errno.EEXIST, "That exists, and a replay does not replace it", output)
    recording = open_file(options.file, options.max_unpacked)
    with redirect_stdout(sys.stderr):  # a user's allocator may print
        result = recording.what_if(
            *options.allocator,
            capacity_bytes=options.capacity,
            pool=options.pool,
            device=options.device,
            checkpoint=options.checkpoint,
        )
        if output is not None:
            if not result.candidates:
                raise ValueError("-o has no replay to save: the run failed before a whole step.")
            result.candidates[0].open().save(output)
    draw(result)
    outputs.print_result(result, options.json)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    _file_or_pid_options(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="OUT", help="the HTML file")
    add("--capacity", metavar="SIZE", type=size, help=f"for its what-if, {_CAPACITY_HELP}")


def report(options: argparse.Namespace) -> None:
    outputs.check_that_only_a_page_is_lost(options.output)
    _open(options).report(options.output, overwrite=True, capacity_bytes=options.capacity)


def add_export_options(parser: argparse.ArgumentParser) -> None:
    _file_options(parser)
    add = parser.add_argument
    add("--to", required=True, choices=("perfetto", "csv"), help="the format")
    add("--table", choices=("events", "blocks", "sites"), help="for csv (default: events)")
    add("-o", "--output", required=True, metavar="OUT", help="a file, or - for standard output")


def export(options: argparse.Namespace) -> None:
    from memviz.formats.export.perfetto import write_perfetto
    from memviz.formats.export.spreadsheet import write_csv

    to, table, output = options.to, options.table, options.output
    if table is not None and to != "csv":
        raise ValueError("--table goes with --to csv.")
    to_stdout = output in ("-", "/dev/stdout")
    if not to_stdout:
        outputs.check_that_nothing_is_lost(output)
    playback = open_file(options.file, options.max_unpacked).data.freeze()
    write: Callable[[BinaryIO, Progress], None] = functools.partial(write_perfetto, playback)
    if to == "csv":
        write = functools.partial(write_csv, playback, table or "events")
    with Progress() as progress:
        if to_stdout:
            write(sys.stdout.buffer, progress)
        else:
            with written_whole(output, overwrite=True) as out:
                write(out, progress)
    for note in playback.remarks.notes:
        say(note)
    if table in (None, "events") and (shortfall := playback.shortfall()):
        say(shortfall)
