"""Findings on real traces, whose right answers are known from how they were made."""

import json

import pytest

import memviz
from tests.formats.test_pytorch import truth
from tests.support.runs import DATA, snapshot
from tests.support.tools import MiB


def findings_of(name):
    return memviz.open(DATA / "pytorch" / f"{name}.pickle.gz").summary().findings


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("steady", []),
        ("graphs", []),
        ("capped_4096", []),
        ("varlen_expandable", []),
        ("varlen_wrapped", []),
        ("oomfrag_expandable", []),
        ("short_cppstacks", []),
        ("short_nohistory", []),
        ("compiled_expandable", []),
        ("leak", ["leak"]),
        ("varlen", ["fragmentation"]),
        ("streams", ["stream_caches"]),
        ("oomfrag", ["out_of_memory"]),
        ("oomfull", ["out_of_memory"]),
        ("capped_3300", ["out_of_memory"]),
        ("churn_capped_expandable", ["flush_thrash", "recovered"]),
    ],
)
def test_each_trace_has_its_findings_and_no_others_also_once_saved(name, kinds, tmp_path):
    recording = memviz.open(DATA / "pytorch" / f"{name}.pickle.gz")
    findings = recording.summary().findings
    assert [finding.kind for finding in findings] == kinds
    recording.save(tmp_path / "run.memviz")
    assert memviz.open(tmp_path / "run.memviz").summary().findings == findings
    for entry in json.loads(json.dumps(recording.summary().to_dict()))["findings"]:
        assert {"kind", "message", "site", "bytes"} <= entry.keys()


@pytest.mark.parametrize("marks", [True, False])
def test_a_leak_of_under_one_percent_of_the_peak_is_found_with_or_without_marks(marks):
    source = snapshot("leak") | ({} if marks else {"external_annotations": []})
    (leak,) = memviz.open(source).summary().findings
    assert (leak.kind, leak.bytes) == ("leak", 20 * 512_000)
    assert leak.site.endswith("train.py:19")
    assert leak.figures["bytes_per_step"] == (512_000 if marks else None)


@pytest.mark.parametrize("name", ["steady", "varlen", "capped_3300", "capped_4096", "oomfull"])
def test_no_leak_is_seen_without_marks_either(name):
    source = snapshot(name) | {"external_annotations": []}
    assert "leak" not in [finding.kind for finding in memviz.open(source).summary().findings]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("oomfrag", "fragmentation"), ("capped_3300", "fragmentation"), ("oomfull", "full")],
)
def test_a_failure_is_judged_at_its_own_moment(name, cause):
    (failure,) = findings_of(name)
    assert (failure.cause, failure.capped) == (cause, True)
    figures = failure.figures
    assert (
        f"allocate {-(-figures['requested_bytes'] // (2 * MiB)) * 2}.00 MiB" in truth(name)["error"]
    )
    cached = figures["releasable_bytes"] + figures["stranded_bytes"]
    assert figures["in_use_bytes"] + cached == figures["reserved_bytes"]


def test_fragmentation_names_the_line_that_pins_the_segments():
    (failure,) = findings_of("oomfrag")
    assert failure.site.endswith("train.py:47")
    assert (
        "keep 11 segments from being released. Stranded by: train.py:44 1.4 GiB" in failure.message
    )
    assert failure.figures["largest_free_bytes"] == 126 * MiB
    assert "expandable_segments:True" in failure.message


def test_a_full_training_job_is_split_by_role_with_the_lever_for_the_largest():
    (failure,) = findings_of("oomfull")
    assert "activations 1.3 GiB, optimiser state 138.2 MiB, parameters 68.1 MiB" in failure.message
    assert "the largest part is activations, so use a smaller batch" in failure.message


def test_each_streams_cache_is_listed():
    (finding,) = findings_of("streams")
    true = truth("streams")
    cached = true["reserved_bytes"] - true["in_use_bytes"]
    assert finding.figures["streams"] == finding.message.count("stream 0x") == 4
    assert cached - 32 * MiB < finding.figures["cached_bytes"] <= cached


def test_an_rmm_log_that_ends_in_a_failure_says_what_it_can(tmp_path):
    rows = ["Thread,Time,Action,Pointer,Size,Stream"]
    for step in range(40):
        at = f"1,10:00:{step:02}.000000"
        rows += [f"{at},allocate,0x9000000,5000000,0x0", f"{at},free,0x9000000,5000000,0x0"]
        rows.append(f"{at},allocate,{hex(0x100000 * (step + 1))},500000,0x0")
    rows.append("1,10:00:41.000000,allocate failure,0x0,5000000,0x0")
    (tmp_path / "log.dev0.csv").write_text("\n".join(rows) + "\n")
    failure, leak = memviz.open(tmp_path / "log.dev0.csv").summary().findings
    assert (leak.kind, leak.site, leak.figures["bytes_per_second"]) == ("leak", None, 500_000)
    assert (failure.cause, failure.capped, failure.figures["reserved_bytes"]) == (
        "full",
        None,
        None,
    )
    assert "more than the device has" not in failure.message  # the log does not say what it has


def test_a_trainers_first_forward_pass_is_no_leak_and_is_split_by_library_frame():
    summary = memviz.open(DATA / "trainer" / "batch_of_64.memviz").summary()
    (failure,) = summary.findings
    assert (failure.cause, failure.capped) == ("full", True)
    assert "lower per_device_train_batch_size" in failure.message
    assert "transformers/activations.py:66 in forward" in repr(summary)


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("name", ["steady", "varlen", "capped_3300", "oomfull"])
def test_no_stretch_of_a_healthy_run_looks_like_a_leak(name, marks):
    whole = snapshot(name) | ({} if marks else {"external_annotations": []})
    for entries in (*range(100, 2000, 100), 3000, 5000, 8000):
        source = whole | {"device_traces": [whole["device_traces"][0][-entries:]]}
        assert "leak" not in [f.kind for f in memviz.open(source).summary().findings], entries
