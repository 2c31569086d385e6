"""PyTorch snapshots. The truth is what `torch.cuda.memory_stats()` said as each was taken."""

import copy
import importlib.util
import json
import pickle
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memviz
from tests.support.live import frame_of
from tests.support.runs import DATA, call, snapshot
from tests.support.tools import ROOT, MiB

NAMES = sorted(path.name.partition(".")[0] for path in (DATA / "pytorch").glob("*.pickle.gz"))
STATS = {"requested": "requested", "in_use": "allocated", "reserved": "reserved"}
PEAKS = {"peak_requested_bytes", "peak_in_use_bytes", "peak_reserved_bytes"}
PUBLIC = ROOT.parent / "shared" / "traces" / "public"


def truth(name, folder=DATA / "pytorch"):
    stats = json.loads((folder / f"{name}.json").read_text())
    return stats | {
        f"{prefix}{ours}_bytes": stats[f"{theirs}_bytes.all.{which}"]
        for ours, theirs in STATS.items()
        for prefix, which in (("", "current"), ("peak_", "peak"))
    }


def only_pool(source):
    (pool,) = memviz.open(source).summary().pools
    return pool


def assert_honest(pool, true, may_estimate=("peak_in_use_bytes",)):
    """Each figure is right, or says in which way it may not be."""
    for field in (*(f"{name}_bytes" for name in STATS), *PEAKS):
        if field in pool.lower_bounds and field not in pool.estimates:
            assert getattr(pool, field) <= true[field], field
        elif field not in pool.estimates:
            assert getattr(pool, field) == true[field], field
    assert set(pool.estimates) <= set(may_estimate)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"short_nohistory", "varlen_wrapped"}))
def test_a_whole_trace_gives_pytorchs_own_figures_to_the_byte(name):
    summary, true = memviz.open(DATA / "pytorch" / f"{name}.pickle.gz").summary(), truth(name)
    (pool,) = summary.pools
    assert (pool.name, pool.device, pool.estimates, pool.lower_bounds) == (
        "pytorch",
        "cuda:0",
        (),
        (),
    )
    assert_honest(pool, true)
    assert (pool.allocations, pool.failures) == (true["allocation.all.allocated"], true["num_ooms"])
    assert sum(site.in_use_bytes for site in summary.sites) == true["in_use_bytes"]
    assert sum(site.at_peak_bytes for site in summary.sites) == true["peak_in_use_bytes"]
    if "expandable" not in name:
        assert pool.misses == true["num_device_alloc"]


@pytest.mark.parametrize("name", NAMES)
def test_the_layout_at_the_end_is_the_snapshots(name):
    data = snapshot(name)
    (pool,) = memviz.open(data).data.read("layout").pools
    segments = sorted(data["segments"], key=lambda segment: segment["address"])
    blocks = [block for segment in segments for block in segment["blocks"]]
    assert pool.segments == tuple((s["address"], s["total_size"], s["stream"]) for s in segments)
    assert [(b.address, b.size_bytes, b.requested_bytes, b.pending) for b in pool.blocks] == [
        (b["address"], b["size"], b["requested_size"], b["state"] != "active_allocated")
        for b in blocks
        if b["state"] != "inactive"
    ]
    free = [block["size"] for block in blocks if block["state"] == "inactive"]
    assert sum(row.cached_blocks for row in pool.size_classes) == len(free)
    private = [s for s in segments if any(s.get("segment_pool_id", ()))]
    idle = [s for s in segments if not s["active_size"] and s not in private]
    assert pool.releasable_bytes == sum(s["total_size"] for s in idle)
    assert pool.private_bytes == sum(s["total_size"] for s in private)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("work", "settings"),
    [
        ("churn", "max_split_size_mb:32"),
        ("churn", "roundup_power2_divisions:[2:8,32:4,>:2]"),
        ("capped", "garbage_collection_threshold:0.6,max_split_size_mb:64"),
        ("capped", "expandable_segments:True"),
        ("private_pool", ""),
        ("graphs", ""),
        ("graphs", "expandable_segments:True"),
    ],
)
def test_snapshots_taken_now_are_exact_under_other_settings(tmp_path, work, settings):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    job = [sys.executable, ROOT / "tests" / "support" / "torch_job.py", work, "run"]
    result = call(job, tmp_path, PYTORCH_CUDA_ALLOC_CONF=settings)
    assert result.returncode == 0, result.stderr
    pool, true = only_pool(tmp_path / "run.pickle.gz"), truth("run", tmp_path)
    assert (pool.estimates, pool.lower_bounds) == ((), ())
    assert_honest(pool, true)
    assert (pool.allocations, pool.failures) == (true["allocation.all.allocated"], true["num_ooms"])


@pytest.mark.optional
@pytest.mark.parametrize("name", ["empty_trace", "pytorch_2_0_history", "windows_warm_pool"])
def test_snapshots_that_other_people_saved(name):
    if not PUBLIC.exists():
        pytest.skip("these files are not ours to ship")
    pool = only_pool(PUBLIC / f"{name}.pickle.gz")
    true = json.loads((PUBLIC / f"{name}.json").read_text())["0"]
    assert {field: getattr(pool, field) for field in true} == true


def test_a_trace_that_starts_in_mid_run_says_so():
    summary = memviz.open(snapshot("varlen_wrapped")).summary()
    assert_honest(summary.pools[0], truth("varlen_wrapped"))
    assert set(summary.pools[0].lower_bounds) == PEAKS
    assert "starts in mid-run" in str(summary)
    assert "≥ 5.7 GiB" in str(summary)


@pytest.mark.parametrize("name", ["streams", "graphs", "oomfull", "oomfrag_expandable"])
def test_a_trace_may_start_at_any_entry(name):
    data, true = snapshot(name), truth(name)
    (trace,) = data["device_traces"]
    changes = {"alloc": 1, "free_completed": -1}
    for start in random.Random(0).sample(range(1, len(trace)), 80):
        level = peak = true["requested_bytes"]
        for entry in reversed(trace[start:]):
            level -= changes.get(entry["action"], 0) * entry["size"]
            peak = max(peak, level)
        pool = only_pool(data | {"device_traces": [trace[start:]]})
        assert_honest(pool, true)
        assert pool.peak_requested_bytes == peak
        assert "lacks" not in "".join(pool.notes)


@pytest.mark.parametrize(
    "skipped",
    [
        ["free_requested"],
        ["free_completed"],
        ["free_requested", "free_completed"],
        ["alloc"],
        ["alloc", "free_requested", "free_completed"],
        ["segment_free"],
        ["segment_alloc", "segment_free"],
    ],
)
@pytest.mark.parametrize("name", ["oomfull", "graphs", "streams", "churn_maxsplit"])
def test_skipped_actions_never_give_a_wrong_figure(name, skipped):
    data = snapshot(name)
    trace = [entry for entry in data["device_traces"][0] if entry["action"] not in skipped]
    pool = only_pool(data | {"device_traces": [trace]})
    assert_honest(pool, truth(name), PEAKS)
    if skipped == ["free_requested"]:
        assert pool.peak_requested_bytes == truth(name)["peak_requested_bytes"]


@pytest.mark.parametrize("as_list", [False, True])
def test_with_no_history_the_counts_are_unknown_and_it_says_how_to_get_one(as_list):
    data = snapshot("short_nohistory")
    summary = memviz.open(data["segments"] if as_list else data).summary()
    assert_honest(summary.pools[0], truth("short_nohistory"))
    assert (summary.pools[0].allocations, summary.duration_ns) == (None, None)
    assert "_record_memory_history()" in str(summary)


def test_each_device_has_its_own_figures():
    first, third = snapshot("streams"), snapshot("oomfrag")
    for segment in third["segments"]:
        segment["device"] = 2
    both = first | {
        "segments": first["segments"] + third["segments"],
        "device_traces": [*first["device_traces"], [], *third["device_traces"], []],
    }
    untouched = copy.deepcopy(both)
    pools = {pool.device: pool for pool in memviz.open(both).summary().pools}
    assert both == untouched
    assert set(pools) == {"cuda:0", "cuda:2"}
    assert_honest(pools["cuda:0"], truth("streams"))
    assert_honest(pools["cuda:2"], truth("oomfrag"))


def test_the_layout_of_pytorch_2_0_has_the_same_figures_and_no_times():
    data = snapshot("oomfull")
    expected = memviz.open(data).summary()
    for segment in data["segments"]:
        for key in ("segment_pool_id", "is_expandable", "frames"):
            del segment[key]
        for block in segment["blocks"]:
            size = block.pop("requested_size")
            block["history"] = [
                {"addr": block.pop("address"), "real_size": size, "frames": block.pop("frames")}
            ]
    for entry in data["device_traces"][0]:
        del entry["time_us"]
    summary = memviz.open({key: data[key] for key in ("segments", "device_traces")}).summary()
    assert summary.sites == expected.sites
    assert summary.duration_ns is None
    assert_honest(summary.pools[0], truth("oomfull"))


def test_a_wrong_guess_at_the_settings_makes_the_peak_an_estimate():
    data = snapshot("oomfull")
    data["allocator_settings"]["max_split_size"] = 20 * MiB
    pool = only_pool(data)
    assert pool.estimates == ("peak_in_use_bytes",)
    assert pool.in_use_bytes == truth("oomfull")["in_use_bytes"]
    assert "~" in str(memviz.open(data).summary())


def test_the_summary_tells_of_the_last_failure():
    assert only_pool(snapshot("oomfrag")).notes == (
        "1 request ran out of memory. It was for 512.0 MiB at train.py:47, with 22.0 MiB in use of "
        "1.4 GiB reserved",
    )


def test_sites_are_the_users_lines():
    leak = {site.site: site for site in memviz.open(snapshot("leak")).summary().sites}
    assert (leak["train.py:19"].in_use_bytes, leak["train.py:19"].blocks) == (20 * 512_000, 20)
    mixed = {site.site for site in memviz.open(snapshot("short_cppstacks")).summary().sites}
    assert {site.partition(":")[0] for site in mixed} == {"train.py", "(backward pass)"}


@pytest.mark.parametrize(
    ("files", "site", "printed"),
    [
        (
            [r"C:\Py\Lib\site-packages\torch\nn\linear.py", r"D:\dev\lm\model.py", r"D:\dev\go.py"],
            1,
            r"lm\model.py",
        ),
        ([r"C:\Python311\Lib\copy.py", r"\\server\share\lib\net.py"], 1, r"lib\net.py"),
        (["??", "/src/ATen/Empty.cpp", "/usr/lib/python3.12/copy.py", "/a/b/c.py"], 3, "b/c.py"),
        (["/tmp/torchinductor_me/xy/cxy.py", "<eval_with_key>.3", "train.py"], 2, "train.py"),
        (["/src/pytorch/torch/nn/functional.py", "/src/torch/train.py"], 1, "torch/train.py"),
        (
            ["/e/site-packages/torch/_ops.py", "/e/site-packages/vllm/gpu.py", "/e/bin/vllm"],
            1,
            "vllm/gpu.py",
        ),
    ],
)
def test_the_site_is_found_whatever_machine_the_paths_are_from(files, site, printed):
    frames = [{"filename": file, "line": 7, "name": "f"} for file in files]
    block = {"size": 512, "requested_size": 8, "state": "active_allocated", "frames": frames}
    summary = memviz.open([{"address": MiB, "total_size": MiB, "blocks": [block]}]).summary()
    assert summary.sites[0].site == f"{files[site]}:7"
    assert f"\n{printed}:7 " in str(summary)


def test_a_free_with_its_own_stack_does_not_name_the_line_of_an_earlier_block():
    data = snapshot("varlen_wrapped")
    for entry in data["device_traces"][0]:
        if entry["action"].startswith("free"):
            entry["frames"] = [{"filename": "frees.py", "line": 1, "name": "f"}]
    sites = {site.site for site in memviz.open(data).summary().sites}
    assert "(before the trace)" in sites
    assert "frees.py:1" not in sites


def places_in(item):
    for key in range(len(item)) if isinstance(item, list) else item:
        yield item, key
        if isinstance(item[key], dict | list):
            yield from places_in(item[key])


@pytest.mark.parametrize("name", ["oomfrag", "oomfrag_expandable"])
@given(seed=st.integers())
def test_a_malformed_snapshot_is_refused_or_gives_figures_that_add_up(name, seed):
    chance, packed = random.Random(seed), pickle.dumps(snapshot(name))
    odd = [None, -1, 0, 1, 2**62, 2**63, 2**70, 1.5, "", "alloc", "\udc80", [], [1], {}, (), True]
    for _ in range(10):
        data = pickle.loads(packed)
        for holder, key in chance.sample(list(places_in(data)), 2):
            holder[key] = chance.choice(odd)
        try:
            recording = memviz.open(data)
        except memviz.FormatError:
            continue
        summary = recording.summary()
        json.dumps(summary.to_dict(), ensure_ascii=False).encode()
        frame_of(recording)
        assert sum(s.in_use_bytes for s in summary.sites) == sum(
            p.in_use_bytes for p in summary.pools
        )
