"""Predictions beside what the real allocators did."""

import csv
import gzip
import json

import pytest

import memviz
from memviz.ledger.ledger_set import Names
from memviz.ledger.playback import Playback
from memviz.model.readings import PoolFacts
from memviz.model.sites import NO_STACK
from tests.support.runs import DATA, snapshot
from tests.support.tools import MiB

COMPLETE = sorted(
    path.name.removesuffix(".pickle.gz")
    for path in (DATA / "pytorch").glob("*.pickle.gz")
    if "wrapped" not in path.name and "nohistory" not in path.name
)
RERUNS = sorted(p.stem for p in (DATA / "pytorch").glob("*.json") if p.stem.startswith("capped"))
RERUNS += ["varlen_expandable", "varlen_maxsplit", "varlen_roundup"]


@pytest.fixture(autouse=True)
def _search_briefly(monkeypatch, request):
    if "smallest" not in request.node.name:
        monkeypatch.setattr("memviz.whatif.predict.FEWEST_REPLAYS", 10**9)


def opened(name):
    return memviz.open(DATA / "pytorch" / f"{name}.pickle.gz")


def counters(name):
    return json.loads((DATA / "pytorch" / f"{name}.json").read_text())


def by_allocator(result):
    return {candidate.allocator: candidate for candidate in result.candidates}


def levels(run):
    """What was in use and reserved after each request and each free."""
    events = run.to_pandas()
    rows = events[events["kind"].isin(["allocate", "free"])]
    return list(zip(rows["pool_in_use_bytes"], rows["pool_reserved_bytes"], strict=True))


@pytest.mark.parametrize("name", COMPLETE)
def test_a_trace_under_its_own_settings_does_just_what_pytorch_did(name):
    recording, true = opened(name), counters(name)
    result = recording.what_if(capacity_bytes=true.get("cap_bytes"))
    (own,) = (candidate for candidate in result.candidates if candidate.is_recorded)
    assert own.peak_reserved_bytes == true["reserved_bytes.all.peak"]
    assert own.driver_calls == true["num_device_alloc"] + true["num_device_free"]
    assert own.fits == (true.get("error") is None)
    assert own.replay_error_bytes == 0
    assert not result.baselines[0].starts_in_mid_run
    if "capped_expandable" not in name:  # there, a flush frees pending blocks a step sooner
        assert levels(own.open()) == levels(recording)


@pytest.mark.parametrize("name", RERUNS)
def test_one_run_predicts_every_rerun(name):
    true = counters(name)
    spec = f"pytorch:{true['alloc_conf']}"
    (predicted,) = opened("varlen").what_if(spec, capacity_bytes=true["cap_bytes"]).candidates
    assert predicted.allocator == spec
    assert predicted.peak_reserved_bytes == true["reserved_bytes.all.peak"]
    assert predicted.fits == (true["error"] is None)
    if not predicted.fits:
        assert "342.00 MiB" in true["error"]
        assert 340 * MiB < predicted.failed_request_bytes <= 342 * MiB
        assert predicted.failed_site == "(backward pass)"


def test_flushes_that_a_cap_forced_are_not_replayed_where_there_is_room():
    (roomy,) = opened("capped_4096").what_if("pytorch", capacity_bytes="80GiB").candidates
    assert roomy.peak_reserved_bytes == counters("varlen")["reserved_bytes.all.peak"]
    assert roomy.flushes == 0


def test_the_smallest_capacity_is_between_a_cap_that_failed_and_one_that_did_not():
    result = opened("varlen").what_if("pytorch", "pytorch:expandable_segments:True")
    expandable, default = result.candidates
    assert 3300 * MiB < default.smallest_capacity_bytes <= 3450 * MiB
    assert result.baselines[0].floor_bytes == counters("varlen")["requested_bytes.all.peak"]
    assert result.baselines[0].floor_bytes < expandable.smallest_capacity_bytes <= 3150 * MiB
    assert default.is_smallest_capacity


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("varlen", "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        ("capped_3300", "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        ("oomfrag", "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        ("varlen_expandable", None),
        ("oomfull", None),
        ("steady", None),
    ],
)
def test_the_search_ends_with_the_line_or_says_that_none_helps(name, line):
    result = opened(name).what_if()
    assert (result.advice and result.advice.line) == line
    assert str(result).endswith(line) if line else "\nNo setting " in str(result)
    assert ("only that the failing request" in " ".join(str(result).split())) == bool(
        counters(name)["error"]
    )
    assert "cuDNN" in str(result)


def test_a_failing_request_is_named_by_its_line():
    own = by_allocator(opened("oomfrag").what_if())["pytorch"]
    assert (own.fits, own.failed_request_bytes, own.waste_bytes) == (False, 512 * MiB, None)
    assert own.failed_site.endswith("train.py:47")


def test_a_trace_that_starts_in_mid_run_starts_from_its_state_and_says_so():
    result = opened("varlen_wrapped").what_if()
    (baseline,), candidates = result.baselines, by_allocator(result)
    true = counters("varlen")["reserved_bytes.all.peak"]
    assert (candidates["pytorch"].peak_reserved_bytes, baseline.replay_error_bytes) == (true, 0)
    assert baseline.starts_in_mid_run
    assert "starts in mid-run" in str(result)
    assert result.advice.allocator == "pytorch:expandable_segments:True"
    assert result.advice.saving_bytes < baseline.cold_peak_reserved_bytes / 10


@pytest.mark.parametrize(
    "name", ["varlen_expandable", "oomfrag_expandable", "graphs", "streams", "churn_maxsplit"]
)
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_the_end_of_any_trace_replays_from_the_state_before_it(name, share):
    whole = snapshot(name)
    trace = whole["device_traces"][0]
    recording = memviz.open(whole | {"device_traces": [trace[int(share * len(trace)) :]]})
    (own,) = (candidate for candidate in recording.what_if().candidates if candidate.is_recorded)
    assert [reserved for _, reserved in levels(own.open())] == [r for _, r in levels(recording)]


def test_a_snapshot_with_no_history_says_how_to_get_one():
    with pytest.raises(ValueError, match="_record_memory_history"):
        opened("short_nohistory").what_if()


def test_each_device_is_replayed_and_one_line_serves_them_all():
    first, second = snapshot("varlen"), snapshot("steady")
    moved = [segment | {"device": 1} for segment in second["segments"]]
    traces = [first["device_traces"][0], second["device_traces"][0]]
    recording = memviz.open(
        first | {"segments": first["segments"] + moved, "device_traces": traces}
    )
    peaks = {c.device: c.peak_reserved_bytes for c in recording.what_if("pytorch").candidates}
    assert peaks == {
        "cuda:0": counters("varlen")["reserved_bytes.all.peak"],
        "cuda:1": counters("steady")["reserved_bytes.all.peak"],
    }
    assert recording.what_if().advice.allocator == "pytorch:expandable_segments:True"
    assert {c.device for c in recording.what_if(device="cuda:1").candidates} == {"cuda:1"}


def with_settings(name, text):
    whole = snapshot(name)
    whole["allocator_settings"]["PYTORCH_CUDA_ALLOC_CONF"] = text
    return memviz.open(whole)


def test_the_line_keeps_the_runs_other_settings_as_text():
    result = with_settings(
        "varlen", "garbage_collection_threshold:0.6,pinned_x:$(reboot)"
    ).what_if()
    assert result.advice.line == (
        "export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True,"
        "garbage_collection_threshold:0.6,pinned_x:$(reboot)'"
    )
    assert "used garbage_collection_threshold, which no replay models" in str(result)


def test_windows_is_not_offered_expandable_segments():
    whole = snapshot("varlen")
    for entry in whole["device_traces"][0]:
        for frame in entry.get("frames", ()):
            frame["filename"] = "C:\\work\\train.py"
    result = memviz.open(whole).what_if()
    assert not any("expandable" in candidate.allocator for candidate in result.candidates)
    assert result.advice.line.startswith('os.environ["PYTORCH_CUDA_ALLOC_CONF"] = ')


def test_a_replay_that_is_off_says_by_how_much():
    whole = snapshot("varlen")
    whole["allocator_settings"]["max_split_size"] = 128 * MiB
    result = memviz.open(whole).what_if("pytorch")
    peaks = [counters(name)["reserved_bytes.all.peak"] for name in ("varlen_maxsplit", "varlen")]
    assert result.candidates[0].replay_error_bytes == peaks[0] - peaks[1]
    assert "+113.6%" in str(result)


def test_an_rmm_log_has_no_truth_to_be_checked_against():
    result = memviz.open(DATA / "rmm" / "sort.dev0.csv").what_if()
    peak = json.loads((DATA / "rmm" / "sort.json").read_text())["peak_bytes"]
    assert by_allocator(result)["direct"].peak_reserved_bytes == peak
    assert (result.baselines[0].replay_error_bytes, result.advice) == (None, None)
    assert "the error is unknown" in str(result)


@pytest.mark.parametrize("name", ["signal", "tables", "images"])
def test_cupys_policy_reserves_what_cupy_did_after_every_row(name):
    with gzip.open(DATA / "cupy" / f"{name}.csv.gz", "rt") as file:
        rows = [{k: v if k == "op" else int(v) for k, v in r.items()} for r in csv.DictReader(file)]
    rows = [row for row in rows if row["requested_bytes"]]  # no pool hears of those
    playback = Playback(Names(lambda stack: NO_STACK, {1: ("cupy", "cuda:0")}, {}, {}), 1)
    ledger = playback.add_pool(PoolFacts("cupy", "cuda:0", "segments"), 1)
    playback.begin_events(2 * len(rows))
    for now, row in enumerate(rows, 1):
        address, counts = row["address"], ledger.counters
        if row["op"] == "free":
            ledger.free(now, address, 0)
            continue
        if growth := row["pool_total_bytes"] - counts["reserved_bytes"]:
            ledger.reserve(now, address, growth, 0, 0)
        size = row["pool_used_bytes"] - counts["in_use_bytes"]
        ledger.allocate(now, address, row["requested_bytes"], size, 0, 0, 0)
    playback.end_events()
    (replayed,) = memviz.Recording(playback, name).what_if("cupy").candidates
    assert levels(replayed.open()) == [(r["pool_used_bytes"], r["pool_total_bytes"]) for r in rows]


@pytest.mark.parametrize(
    ("name", "saving_mib"), [("varlen", 5882 - 3220), ("oomfrag", 1408 + 512 - 1420)]
)
def test_a_finding_quotes_what_the_rerun_saved(name, saving_mib):
    (finding,) = opened(name).summary().findings
    assert finding.figures["predicted_saving_bytes"] == saving_mib * MiB
    assert "expandable_segments:True. A replay predicts" in finding.message
