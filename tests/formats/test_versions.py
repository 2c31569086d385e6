"""Every version of the format opens, whole. Each sample's truth is from the run that it records."""

import csv
import gzip
import io
import json

import pytest

import memviz
from memviz.formats.recording import chunks
from memviz.model.readings import PEAKS
from tests.support.runs import DATA

SAMPLES = sorted((DATA / "recordings").glob("*.memviz"))


def assert_holds(found, expected):
    """Later versions may add keys, but not change these."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_each_version_has_samples():
    starts = {sample.read_bytes()[: chunks.HEADER_BYTES] for sample in SAMPLES}
    assert starts == set(map(chunks.header, range(1, chunks.VERSION + 1)))


@pytest.mark.filterwarnings("ignore:Only .* events are kept")
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_sample_gives_the_figures_events_and_blocks_of_its_run(sample):
    expected = json.loads(gzip.decompress(sample.with_suffix(".json.gz").read_bytes()))
    recording = memviz.open(sample)
    expected["summary"].pop("findings", None)  # those are judgements, and may get better
    if expected["summary"]["cut_short"]:  # its peaks have since come to be marked as lower bounds
        for pool, found in zip(
            expected["summary"]["pools"], recording.summary().pools, strict=True
        ):
            known = {peak for peak in PEAKS if pool[peak] is not None}
            assert set(found.lower_bounds) == known | set(pool.pop("lower_bounds"))
    assert_holds(recording.summary().to_dict(), expected["summary"])
    for table in ("events", "blocks"):
        assert_holds(rows(recording.to_pandas(table).to_csv()), rows(expected[table]))
