"""What-if on runs of memviz's own pools, where a real rerun is cheap."""

import functools
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memviz
from memviz.capture.recorder import RECORDER
from memviz.whatif.models import model_of
from tests.allocators.test_contract import PowerOfTwoPool
from tests.support.live import frame_of
from tests.support.runs import DATA, MEMVIZ, call, script
from tests.support.tools import KiB, MiB, here, run_python

SPECS = [
    *("direct", "cupy", "arena:init_bytes:8MiB", "bucket", "bucket:round", "bucket:page"),
    *("pytorch", "pytorch:expandable_segments:True", "pytorch:max_split_size_mb:20"),
]


def work(pool, seed, steps=80, most=25):
    """Gives the peak reserved, or None if the pool ran out."""
    chance, live, peak = random.Random(seed), [], 0
    for _ in range(steps):
        try:
            live.append(pool.allocate(int(2 ** chance.uniform(8, most)), chance.choice((0, 0, 7))))
        except MemoryError:
            return None
        peak = max(peak, pool.stats().reserved_bytes)
        if len(live) > 8:
            pool.free(live.pop(chance.randrange(len(live))))
    return peak


def rerun(spec, seed, capacity=None):
    return work(model_of(spec).make(memviz.SimulatedDevice(capacity)), seed)


def recorded(seed, make=memviz.DirectAllocator, **more):
    with memviz.watch("numpy") as watch:
        work(make(memviz.SimulatedDevice()), seed, **more)
    return watch


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), capacity=st.none() | st.integers(30 * MiB, 200 * MiB))
def test_a_prediction_is_what_a_rerun_does(seed, capacity):
    specs = [spec for spec in SPECS if not (capacity and "expandable" in spec)]
    for candidate in recorded(seed).what_if(specs, capacity_bytes=capacity).candidates:
        true = rerun(candidate.allocator, seed, capacity)
        assert (candidate.peak_reserved_bytes if candidate.fits else None) == true
        (pool,) = candidate.open().summary().pools
        assert pool.peak_reserved_bytes == candidate.peak_reserved_bytes


def test_the_smallest_capacity_is_found_also_where_larger_ones_fail():
    uneven = 0
    for seed in (0, 1, 12, 54):
        (found,) = recorded(seed).what_if("pytorch").candidates
        capacities = range(2 * MiB, found.peak_reserved_bytes + 1, 2 * MiB)
        fits = {capacity: rerun("pytorch", seed, capacity) for capacity in capacities}
        assert found.smallest_capacity_bytes == min(c for c in capacities if fits[c])
        assert found.safe_capacity_bytes == max(c for c in capacities if not fits[c]) + 2 * MiB
        uneven += found.safe_capacity_bytes > found.smallest_capacity_bytes
    assert uneven


@pytest.mark.parametrize("spec", [*SPECS[:6], PowerOfTwoPool])
def test_the_smallest_capacity_fits_and_a_byte_less_does_not(spec):
    (found,) = recorded(1).what_if(spec, capacity_bytes="1GiB").candidates
    assert found.is_smallest_capacity
    assert rerun(spec, 1, found.smallest_capacity_bytes)
    assert not rerun(spec, 1, found.smallest_capacity_bytes - 1)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("kept", [10**6, 60])
def test_a_pool_knows_itself_in_a_saved_run_however_little_is_kept(spec, kept, tmp_path):
    with memviz.watch("numpy", history_events=kept) as watch:
        pool = model_of(spec).make(memviz.SimulatedDevice())
        work(pool, 2, steps=40)
        pool.release_cached()
        work(pool, 3)
    watch.save(tmp_path / "run")
    (baseline,) = memviz.open(tmp_path / "run").what_if("direct").baselines
    assert (baseline.allocator, baseline.starts_in_mid_run) == (spec, kept == 60)
    assert baseline.replay_error_bytes == 0


def test_the_programs_own_flushes_are_replayed_and_not_counted():
    with memviz.watch("numpy") as watch:
        pool = memviz.BucketPool(memviz.SimulatedDevice())
        for size in (MiB, 2 * MiB, 3 * MiB):
            pool.free(pool.allocate(size))
            pool.release_cached()
    (cupy,) = watch.what_if("cupy").candidates
    assert (cupy.peak_reserved_bytes, cupy.driver_calls, cupy.flushes) == (3 * MiB, 6, 0)


def test_a_probe_that_the_program_got_over_is_not_held_against_a_candidate(host):
    with memviz.watch("numpy") as watch:
        pool = memviz.CuPyPool(host)
        with pytest.raises(MemoryError):
            pool.allocate(2**30)
        for _ in range(30):
            pool.free(pool.allocate(MiB))
    tight, roomy = (watch.what_if("cupy", capacity_bytes=c).candidates[0] for c in (None, 2**31))
    assert (tight.fits, tight.recorded_failures_met, tight.peak_reserved_bytes) == (True, 0, MiB)
    assert (roomy.recorded_failures_met, roomy.peak_reserved_bytes) == (1, 2**30)


def test_a_replay_leaves_no_trace_in_a_running_watch(host):
    watch, pool = memviz.watch("numpy"), memviz.BucketPool(host, name="frames")
    work(pool, 0, most=20)
    cursor, before = RECORDER.history.cursor, {p.name for p in watch.summary().pools}
    for candidate in watch.what_if("bucket", PowerOfTwoPool, pool="frames").candidates:
        candidate.open()
    assert RECORDER.history.cursor == cursor
    assert {p.name for p in watch.summary().pools} <= before


def test_a_replay_opens_with_the_recorded_lines_and_marks_and_says_what_it_is(host, tmp_path):
    with memviz.watch("numpy") as watch:
        pool = memviz.DirectAllocator(host)
        _, line = pool.allocate(1000), here()
        watch.mark("loaded")
        pool.allocate(3 * MiB)
    watch.what_if("pytorch").candidates[0].open().save(tmp_path / "replay")
    replay = memviz.open(tmp_path / "replay")
    assert [(s.name, s.bytes) for s in replay.breakdown("loaded").sites] == [(line, 1024)]
    assert "a simulation, not a measurement" in str(replay.summary())
    assert "~22.0 MiB" in str(replay.summary())
    assert frame_of(replay)["pool_0"]["name"] == "pytorch"


def growing(pool):
    for size in range(MiB, 2 * MiB, 16 * KiB):
        pool.free(pool.allocate(size))


def test_the_advised_line_saves_what_it_was_said_to(host):
    with memviz.watch("numpy") as watch:
        growing(pool := memviz.BucketPool(host, name="frames"))
    advice, (finding,) = watch.what_if().advice, watch.summary().findings
    assert advice.line == 'memviz.BucketPool(rounding="round")'
    growing(better := eval(advice.line))
    saving = pool.stats().reserved_bytes - better.stats().reserved_bytes
    assert advice.saving_bytes == finding.figures["predicted_saving_bytes"] == saving
    assert (finding.kind, finding.bytes) == ("bucket_growth", saving)


def test_a_finding_does_not_advise_what_the_replay_shows_to_be_worse():
    with memviz.watch("numpy") as watch:
        pool = memviz.BucketPool(memviz.SimulatedDevice())
        # Sixteen sizes alone, and then so many at once that rounding each up costs more.
        for size in range(MiB + 1, MiB + 17):
            pool.free(pool.allocate(size))
        blocks = [pool.allocate(MiB + 100 + n) for n in range(30)]
        for block in blocks:
            pool.free(block)
    peaks = {c.allocator: c.peak_reserved_bytes for c in watch.what_if().candidates}
    assert peaks["bucket:round"] > peaks["bucket"]
    (finding,) = (f for f in watch.summary().findings if f.kind == "bucket_growth")
    assert 'rounding="round"' not in finding.message
    assert peaks["bucket"] - finding.figures["predicted_saving_bytes"] in peaks.values()


class Overlapping(memviz.Allocator):
    first = None

    def take(self, nbytes, stream, device):
        self.first = self.first or self.reserve(2**26, stream, device)
        return self.first, nbytes


@pytest.mark.parametrize(
    ("candidate", "error", "words"),
    [
        ("pytorch:garbage_collection_threshold:0.6", ValueError, "'garbage_collection_threshold'"),
        ("pytorch:backend:cudaMallocAsync", ValueError, "'backend'"),
        ("pytorch:max_split_size_mb:5", ValueError, "max_split_size_mb must be .* 20 or more"),
        ("pytorch:expandable_segments:true", ValueError, "True or False, not 'true'"),
        ("pytorch:roundup_power2_divisions:3", ValueError, "powers of two, not '3'"),
        ("pytorch:expandable_segments", ValueError, "is not a setting"),
        ("bucket:coarse", ValueError, "no setting 'coarse'"),
        ("bucket:cutoff:3", ValueError, "cutoff must be from 20 to 34"),
        ("cupy:limit:5", ValueError, "no setting 'limit'"),
        ("jemalloc", ValueError, "not an allocator that memviz knows"),
        ("missing.py:Pool", FileNotFoundError, "missing.py"),
        (7, TypeError, "not 7"),
        (Overlapping, ValueError, "Overlapping failed in the replay.* overlaps a live block"),
        (lambda device: memviz.BucketPool(), ValueError, "must use the device that it is given"),
        (lambda device: None, ValueError, "must make a memviz.Allocator"),
        (functools.partial(memviz.BucketPool, colour=1), ValueError, "colour"),
    ],
)
def test_a_bad_candidate_is_refused_by_name(candidate, error, words):
    with pytest.raises(error, match=words):
        recorded(0).what_if(candidate)


def test_a_run_with_nothing_to_replay_says_why(host):
    unused = "import memviz\ntry: memviz.watch('numpy').what_if()\nexcept ValueError as e: print(e)"
    assert "No pool has been used" in run_python(unused).stdout
    watch = memviz.watch("numpy", history_events=0)
    memviz.BucketPool(host).allocate(1)
    with pytest.raises(ValueError, match="raise history_events"):
        watch.what_if()


def test_a_file_never_names_code_to_run(host, tmp_path):
    code = tmp_path / script(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')")
    with memviz.watch("numpy") as watch:
        pool = memviz.BucketPool(host)
        pool._pool.facts["host"]["settings"] = json.dumps({"allocator": f"{code}:Pool"})
        pool.allocate(1)
    assert watch.what_if().baselines[0].allocator is None
    assert not (tmp_path / "ran").exists()


def test_names_stay_text_in_the_page_and_the_plot(host):
    with memviz.watch("numpy") as watch:
        growing(memviz.BucketPool(host, name="<script>$\\frac$"))
    result = watch.what_if()
    assert "<script>" not in result._repr_html_()
    peaks, calls, _ = result.plot().axes
    assert "<script>$\\frac$" in peaks.get_title("left")
    assert [bar.get_width() for bar in calls.patches] == [c.driver_calls for c in result.candidates]


def test_the_command_takes_a_users_class_and_writes_json_a_plot_and_a_replay(tmp_path):
    code = """
        import memviz
        print("loading")
        class Padded(memviz.Allocator):
            def take(self, nbytes, stream, device):
                return self.reserve(nbytes + 512, stream, device), nbytes + 512
        """
    command = [*MEMVIZ, "whatif", DATA / "pytorch" / "oomfrag.pickle.gz"]
    spec = f"{script(tmp_path, code)}:Padded"
    options = ["--allocator", spec, "--capacity", "600 MiB", "--plot", "plot.svg", "-o", "replay"]
    done = call([*command, *options, "--json"], tmp_path)
    (candidate,) = json.loads(done.stdout)["candidates"]
    assert candidate.items() >= {"allocator": spec, "device": "cuda:0", "fits": False}.items()
    peak = memviz.open(tmp_path / "replay").summary().pools[0].peak_reserved_bytes
    assert (done.returncode, peak) == (0, candidate["peak_reserved_bytes"])
    assert b"<svg" in (tmp_path / "plot.svg").read_bytes()
    for bad, words in [
        (options, "does not replace"),
        (["--allocator", "job.py:Missing"], "Its allocators are: Padded"),
        (["--allocator", "pytorch:pinned_num_register_threads:8"], "pinned_num_register_threads"),
        (["--pool", "cupy"], "Its pools are: pytorch on cuda:0"),
    ]:
        done = call([*command, *bad], tmp_path)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_advised_line_keeps_the_pools_limit():
    with memviz.watch("numpy") as watch:
        growing(memviz.CuPyPool(max_bytes=40 * MiB))
    advice = (result := watch.what_if()).advice
    assert not any(candidate.allocator.startswith("bucket") for candidate in result.candidates)
    growing(better := eval(advice.line))
    assert "max_bytes=40 * 2**20" in advice.line
    assert watch.summary().pools[0].peak_reserved_bytes - advice.saving_bytes == (
        better.stats().reserved_bytes
    )


def test_a_device_whose_size_is_known_is_the_capacity():
    with memviz.watch("numpy") as watch:
        growing(memviz.CuPyPool(memviz.HostDevice(capacity_bytes=30 * MiB)))
    assert watch.what_if("cupy").baselines[0].capacity_bytes == 30 * MiB


def test_a_probe_for_far_too_much_sets_no_capacity():
    with memviz.watch("numpy") as watch:
        with pytest.raises(MemoryError):
            np.empty(2**50, "uint8")
        for _ in range(50):
            np.empty(MiB, "uint8")
    result = watch.what_if("pytorch")
    assert result.baselines[0].capacity_bytes is None
    assert (result.candidates[0].fits, result.candidates[0].peak_reserved_bytes) == (True, 2 * MiB)


def test_the_pool_on_top_is_replayed_and_not_the_one_below(host):
    with memviz.watch("numpy") as watch:
        growing(memviz.BucketPool(memviz.DirectAllocator(host), name="staging"))
    assert watch.what_if("direct").pool == "staging"


def test_a_finding_claims_no_more_than_was_replayed(host, monkeypatch):
    with memviz.watch("numpy", history_events=16) as watch:
        growing(pool := memviz.BucketPool(host))
        for _ in range(50):
            pool.free(pool.allocate(MiB))
    (finding,) = watch.summary().findings
    assert 'rounding="round", which by an estimate' in finding.message
    monkeypatch.setattr("memviz.findings.advisor.STEPS_TO_SPEND", 0)
    with memviz.watch("numpy") as watch:
        pool = memviz.BucketPool(memviz.SimulatedDevice(), name="many")
        for size in range(MiB + 1, MiB + 17):
            pool.free(pool.allocate(size))
        for block in [pool.allocate(MiB + 100 + n) for n in range(30)]:
            pool.free(block)
    (finding,) = (f for f in watch.summary().findings if f.pool == "many")
    assert "The likeliest setting did not help in a replay, but a what-if" in finding.message


def test_a_replay_of_a_replay_is_not_checked_against_itself():
    result = recorded(0).what_if("cupy").candidates[0].open().what_if("cupy")
    assert result.candidates[0].replay_error_bytes is None
    assert "a simulation, not a measurement" in result.notes[0]
