import re
import sys

import pytest

import memviz
from memviz.formats.recording import chunks
from tests.safety.mutations import MAKERS, recordings
from tests.support.runs import call
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", MAKERS)
def test_mutated_files_are_refused_or_can_be_put_to_every_use(kind):
    result = call([sys.executable, "-m", "tests.safety.fuzzer", kind, 0, 100], ROOT, seconds=280)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.fullmatch(r"\w+: \d\d refused, \d\d used, 0 failed\n", result.stdout)


def changed(tmp_path, kind, change):
    """A sample recording, with a change to each chunk of a kind."""
    version, parts = recordings()[-1]
    parts = [
        [*part[:3], chunks.encode(change(chunks.decode(part[3]))) if part[0] == kind else part[3]]
        for part in parts
    ]
    path = tmp_path / "changed.memviz"
    path.write_bytes(chunks.header(version) + b"".join(chunks.chunk(*part) for part in parts))
    return path


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (chunks.CHECKPOINT, lambda c: c | {"pools": c["pools"] * 2}),
        (chunks.CHECKPOINT, lambda c: c | {"pools": [p | {"facts": b""} for p in c["pools"]]}),
        (chunks.NAMES, lambda n: n | {"stacks": [[*s[:2], {}, *s[3:]] for s in n["stacks"]]}),
    ],
    ids=["a pool twice", "facts that are bytes", "a function that is an object"],
)
def test_what_fuzzing_found_in_recordings_is_refused(tmp_path, kind, change):
    with pytest.raises(memviz.FormatError, match="malformed"):
        memviz.open(changed(tmp_path, kind, change))


@pytest.mark.timeout(30)
def test_less_than_nothing_from_before_the_watch_does_not_hang_a_replay(tmp_path):
    def change(checkpoint):
        for pool in checkpoint["pools"]:
            pool["counters"]["earlier_unattributed_bytes"], pool["facts"]["polled"] = -1, False
        return checkpoint

    run = memviz.open(changed(tmp_path, chunks.CHECKPOINT, change))
    assert run.what_if("cupy").candidates[0].peak_reserved_bytes > 0
