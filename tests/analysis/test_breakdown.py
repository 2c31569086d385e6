"""Who held what at a moment, and what changed between two."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import pytest

import memviz
from tests.formats.test_pytorch import truth
from tests.support.runs import DATA, MEMVIZ, call, script, snapshot
from tests.support.tools import MiB, here


def assert_adds_up(breakdown):
    for parts in (breakdown.sites, breakdown.phases, breakdown.frames, breakdown.tree):
        assert sum(part.bytes for part in parts) == breakdown.in_use_bytes
    calls = list(breakdown.tree)
    while calls:
        below = (top := calls.pop()).calls
        assert sum(each.bytes for each in below) <= top.bytes
        calls += below


@pytest.mark.parametrize("name", ["steady", "varlen", "oomfull", "short_cppstacks", "streams"])
def test_the_parts_of_the_peak_add_up_to_pytorchs_own(name):
    breakdown = memviz.open(snapshot(name)).breakdown()
    assert breakdown.in_use_bytes == truth(name)["peak_in_use_bytes"]
    assert_adds_up(breakdown)

    def sizes(calls, get):
        return [(get(call, "bytes"), sizes(get(call, "calls"), get)) for call in calls]

    saved = json.loads(json.dumps(breakdown.to_dict()))["tree"]
    assert sizes(saved, dict.get) == sizes(breakdown.tree, getattr) != []


def test_a_training_step_is_split_by_phase_and_library_frame():
    recording = memviz.open(snapshot("steady"))
    by_line = Counter(
        {s.site.rpartition("/")[2]: s.at_peak_bytes for s in recording.summary().sites}
    )
    phases = {share.name: share.bytes for share in recording.breakdown().phases}
    assert phases["load"] == by_line["train.py:9"]
    assert phases["optimiser"] == by_line["train.py:17"]
    assert phases["backward"] == by_line["(backward pass)"] + by_line["train.py:16"]
    assert phases["forward"] == by_line["train.py:14"] + by_line["train.py:15"]
    assert any("linear.py" in share.name for share in recording.breakdown().frames)


def test_a_script_in_a_folder_named_torch_has_the_same_phases():
    moved = snapshot("steady")
    for entry in moved["device_traces"][0]:
        for frame in entry.get("frames", ()):
            if frame["filename"].endswith("train.py"):
                frame["filename"] = "/home/me/torch/train.py"
    phases = memviz.open(snapshot("steady")).breakdown().phases
    assert memviz.open(moved).breakdown().phases == phases


def test_a_forward_pass_deeper_than_the_frames_kept_is_still_forward(cuda):
    cuda("""
        import torch
        model = torch.nn.Identity()
        model.forward = lambda size: torch.empty(size, device="cuda")
        for _ in range(50):
            model = torch.nn.Sequential(model)
        watch = memviz.watch()
        kept = model(MiB)
        assert [phase.name for phase in watch.breakdown().phases] == ["forward"]
    """)


def test_any_moment_is_what_a_summary_then_said(host):
    watch, chance, live, then = memviz.watch("numpy"), random.Random(0), [], {}
    pool = memviz.ArenaPool(host, name="mine", init_bytes=MiB)
    for step in range(60):
        live.append(pool.allocate(chance.randrange(1, MiB)))
        live.append(pool.allocate(chance.randrange(1, MiB)))
        pool.free(live.pop(chance.randrange(len(live))))
        watch.mark("step")
        sites = watch.summary().sites
        then[step + 1] = {s.site: s.in_use_bytes for s in sites if s.pool == "mine" and s.blocks}
    for number, sites in then.items():
        breakdown = watch.breakdown(f"step#{number}", pool="mine")
        assert {share.name: share.bytes for share in breakdown.sites} == sites
        assert_adds_up(breakdown)
    assert watch.breakdown("step", pool="mine").sites == watch.breakdown("end", pool="mine").sites
    assert watch.breakdown(0, pool="mine").in_use_bytes == 0


def test_every_moment_of_a_recording_with_gaps_adds_up():
    recording = memviz.open(DATA / "recordings" / "v2-killed.memviz")
    events = recording.to_pandas().query("pool == 'pytorch'")
    for time_ns, level in events.groupby("time_ns").pool_in_use_bytes.last().items():
        breakdown = recording.breakdown(time_ns / 1e9, pool="pytorch")
        assert breakdown.in_use_bytes == level
    assert not recording.breakdown(0, pool="pytorch").sites


def test_a_moment_that_cannot_be_told_is_refused_with_the_reason():
    watch = memviz.watch("numpy", history_events=10)
    watch.mark("early")
    kept = [np.empty(100) for _ in range(50)]
    for moment, why in [
        ("early", "history_events"),
        ("late", "'early'"),
        (1e6, "outside this run"),
    ]:
        with pytest.raises(ValueError, match=why):
            watch.breakdown(moment, pool="numpy")
    with pytest.raises(ValueError, match="no cupy"):
        watch.breakdown(pool="cupy")
    assert watch.breakdown("end", pool="numpy").in_use_bytes >= len(kept) * 800


def test_two_marks_are_compared_by_site():
    watch = memviz.watch("numpy")
    dropped, first = np.empty(1000, "uint8"), here()
    same = np.empty(5000, "uint8")
    watch.mark("before")
    made, second = np.empty(3000, "uint8"), here()
    del dropped
    watch.mark("after")
    del made, same
    changes = watch.diff("before", "after")
    assert [(c.site, c.change_bytes) for c in changes.sites] == [(second, 3000), (first, -1000)]
    assert [c.change_bytes for c in changes.pools if c.pool == "numpy"] == [2000]


def test_two_files_match_across_folders_and_moved_lines(tmp_path):
    for folder, header, size in [("old/job", "", 1000), ("new", "# a new line\n", 4000)]:
        for package in ("a", "b"):
            (tmp_path / folder / package).mkdir(parents=True)
            nbytes = size if package == "a" else 7000
            code = f"{header}import numpy as np\nSIZE = {nbytes}\nkept = np.empty(SIZE, 'uint8')\n"
            (tmp_path / folder / package / "model.py").write_text(code)
        job = script(tmp_path / folder, "import a.model, b.model")
        call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", job], tmp_path / folder)
    files = ["old/job/run.memviz", "new/run.memviz"]
    (change,) = json.loads(call([*MEMVIZ, "diff", "--json", *files], tmp_path).stdout)["sites"]
    assert change["site"].endswith("new/a/model.py:4")
    assert (change["before_bytes"], change["after_bytes"]) == (1000, 4000)
    assert "+2.9 KiB" in call([*MEMVIZ, "diff", *files], tmp_path).stdout
    assert call([*MEMVIZ, "diff", files[0]], tmp_path).returncode == 2


def test_snapshots_from_another_system_match_too():
    moved = snapshot("leak")
    frames = {id(f): f for e in moved["device_traces"][0] for f in e.get("frames", ())}
    for frame in frames.values():
        frame["filename"] = "D:\\work\\" + frame["filename"].replace("/", "\\").lstrip("\\")
    changes = memviz.open(moved).diff(memviz.open(snapshot("steady"))).sites
    assert changes[0].site.endswith("\\train.py:19")
    assert sum(abs(change.change_bytes) for change in changes[1:]) < MiB


def test_a_peak_that_is_only_a_lower_bound_is_said_to_be():
    partial, whole = (memviz.open(snapshot(name)) for name in ("short_nohistory", "steady"))
    assert "is a lower bound" in repr(partial.breakdown())
    assert "Before: The peak of pytorch on cuda:0 is a lower bound" in repr(whole.diff(partial))
    assert not whole.breakdown().notes


def on_devices(*mebibytes):
    def segment(device, size):
        block = {"size": size, "requested_size": size, "state": "active_allocated"}
        return {"device": device, "address": 2**40, "total_size": size, "blocks": [block]}

    sizes = [(device, n * MiB) for device, n in enumerate(mebibytes) if n]
    return memviz.open({"segments": [segment(*pair) for pair in sizes]})


def test_each_gpu_has_its_own_row_and_a_job_that_moved_is_the_same_job():
    changes = on_devices(6, 2).diff(on_devices(4, 8))
    assert [(c.device, c.change_bytes) for c in changes.pools] == [
        ("cuda:1", -6 * MiB),
        ("cuda:0", 2 * MiB),
    ]
    assert "pytorch on cuda:1" in repr(pickle.loads(pickle.dumps(changes)))
    (moved,) = on_devices(0, 0, 6).diff(on_devices(4)).pools
    assert (moved.device, moved.before_bytes, moved.after_bytes) == ("cuda:2", 4 * MiB, 6 * MiB)


def test_memory_that_moves_to_another_gpu_within_a_run_is_a_change_on_both():
    def entry(action, time_us):
        return {"action": action, "addr": 2**40, "size": MiB, "stream": 0, "time_us": time_us}

    def segment(device, state):
        block = {"size": MiB, "requested_size": MiB, "state": state}
        return {"device": device, "address": 2**40, "total_size": MiB, "blocks": [block]}

    segments = [segment(0, "inactive"), segment(1, "active_allocated")]
    traces = [[entry("alloc", 1), entry("free_completed", 100)], [entry("alloc", 200)]]
    changes = memviz.open({"segments": segments, "device_traces": traces}).diff(50e-6)
    assert {c.device: c.change_bytes for c in changes.pools} == {"cuda:0": -MiB, "cuda:1": MiB}


def test_a_folder_or_a_list_opens_as_ranks(tmp_path):
    for rank in (0, 2):
        on_devices(2 + rank).save(tmp_path / f"run.rank{rank}.memviz")
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        ranks = memviz.open(source)
        assert [run.summary().pools[0].in_use_bytes for run in ranks] == [2 * MiB, 4 * MiB]
        assert ranks[2].summary().pools[0].in_use_bytes == 4 * MiB
        assert "no recording of rank 1" in repr(ranks.summary())
