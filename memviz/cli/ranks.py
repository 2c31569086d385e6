"""`memviz summary` of a folder, or of several files."""

import os
from collections.abc import Collection

from memviz.api.ranks import Recordings
from memviz.cli.files import print_and_judge
from memviz.job.messages import say


def summary(
    paths: list[str],
    as_json: bool,
    fail_on: Collection[str],
    max_peak_bytes: int | None,
    max_unpacked_bytes: int,
) -> int:
    """A file that can't be read is named, the rest are shown, and the status is 2."""
    recordings = Recordings(paths, max_unpacked_bytes)
    for problem in recordings.problems:
        say(problem)
    result = recordings.summary()
    summaries = {f"{result.labels[p.file]}: ": p.summary for p in result.processes}
    # Files that are named one by one are the ones to judge, but a folder stands for its whole job.
    missing = result.missing if any(os.path.isdir(os.path.expanduser(p)) for p in paths) else ()
    status = print_and_judge(result, as_json, summaries, fail_on, max_peak_bytes, missing)
    return 2 if recordings.problems else status
