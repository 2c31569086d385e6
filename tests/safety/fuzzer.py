"""`python -m tests.safety.fuzzer FORMAT FIRST COUNT [FOLDER]` tries so many seeds of a format.

Each file is opened and put to every use, under a cap on time and memory. It may be refused, with an
error of memviz's own. Anything else is printed, and the file is kept in the folder.
"""

import faulthandler
import linecache
import logging
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import memviz
from memviz.formats.export.perfetto import write_perfetto
from memviz.formats.export.spreadsheet import write_csv
from memviz.model.progress import Progress
from tests.safety.mutations import MAKERS
from tests.support.tools import ROOT

MOST_SECONDS = 100 if "ASAN_OPTIONS" in os.environ else 20
MOST_BYTES = 2 * 2**30


def is_a_refusal(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    line = linecache.getline(str(ROOT / place.filename), place.lineno)
    on_purpose = "memviz" in place.filename and line.lstrip().startswith("raise ")
    return isinstance(error, memviz.FormatError) or (type(error) is ValueError and on_purpose)


def use(path):
    """Gives whether it opened, and raises whatever is no refusal."""
    try:
        run = memviz.open(path, max_unpacked_bytes=2**28)
    except memviz.FormatError:
        return False
    copy, sink = path.with_name("copy"), open(os.devnull, "wb")  # noqa: SIM115
    uses = [
        lambda: (str(summary := run.summary()), summary.to_dict(), summary._repr_html_()),
        lambda: [str(run.breakdown(at)) for at in ("peak", "end", 0.001)],
        lambda: str(run.diff("peak")),
        lambda: str(run.what_if("pytorch", "pytorch:expandable_segments:True", "cupy", "bucket")),
        lambda: (run.save(copy, overwrite=True), memviz.open(copy)),
        lambda: run.report(copy.with_suffix(".html"), overwrite=True),
        lambda: write_perfetto(run.data.freeze(), sink, Progress()),
        lambda: [write_csv(run.data.freeze(), t, sink, Progress()) for t in ("events", "blocks")],
    ]
    with sink:
        for each in uses:
            try:
                each()
            except Exception as error:
                if not is_a_refusal(error):
                    raise
    return True


class Raising(logging.Handler):
    def emit(self, record):
        raise AssertionError(record.getMessage()) from (record.exc_info or [0, None])[1]


def work(make, seeds, outcomes, folder):
    """In a child. It marks each seed 1 while it is tried, then 2 refused, 3 used or 4 failed."""
    logging.getLogger("memviz").addHandler(Raising())
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):  # it maps terabytes, and has its own cap
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_BYTES,) * 2)
    for index, seed in enumerate(seeds):
        if outcomes[index]:
            continue
        outcomes[index], path = 1, Path(folder) / "case.dev0"
        # The limit is on processor time, so a busy machine does not fail. The other is for a hang.
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        faulthandler.dump_traceback_later(5 * MOST_SECONDS, exit=True)
        path.write_bytes(make(random.Random(seed)))
        try:
            outcomes[index] = 2 + use(path)
        except Exception as error:
            outcomes[index] = 4
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {place.filename}:{place.lineno}: {error!r:.200}", flush=True)


def main(kind, first, count, keep=None):
    make, seeds = MAKERS[kind], range(int(first), int(first) + int(count))
    outcomes = mmap.mmap(-1, len(seeds))
    with tempfile.TemporaryDirectory() as folder:
        while outcomes.find(b"\0") >= 0:
            if (child := os.fork()) == 0:
                try:
                    work(make, seeds, outcomes, folder)
                except BaseException:
                    traceback.print_exc()
                os._exit(0)
            os.waitpid(child, 0)
            if (index := outcomes.find(b"\1")) >= 0:
                outcomes[index] = 4
                print(f"seed {seeds[index]}: it crashed, or took over {MOST_SECONDS} s", flush=True)
    for seed, outcome in zip(seeds, outcomes[:], strict=True):
        if outcome == 4 and keep:
            Path(keep, f"{kind}-{seed}").write_bytes(make(random.Random(seed)))
    counts = Counter(outcomes[:])
    print(f"{kind}: {counts[2]} refused, {counts[3]} used, {counts[4]} failed")
    return bool(counts[4])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
