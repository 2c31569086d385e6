"""Predictions at other sizes. The truth is a real run at that size."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memviz
from tests.support.runs import DATA, MEMVIZ, call
from tests.support.tools import ROOT, MiB

SCALE = {
    "llama": ((2, 3, 4), (16, 48)),
    "gpt2": ((128, 192, 256), (1024, 2048)),
    "vit": ((2, 4, 6), (48, 128)),
    "resnet": ((4, 8, 12), (64, 192)),
    "checkpointed": ((2, 4, 6), (32, 96)),
}
RERUNS = json.loads((DATA / "sizes" / "reruns.json").read_text())


def snapshots(job):
    return {size: DATA / "scale" / f"{job}_{size}.pickle.gz" for size in SCALE[job][0]}


def recordings(job):
    return {size: DATA / "sizes" / f"{job}_{size}.memviz" for size in (2, 3, 4)}


def watched(job, *sizes):
    def run(size):
        with memviz.watch("numpy") as watch:
            job(size)
        return watch

    return {size: run(size) for size in sizes}


def zeros(nbytes):
    return np.zeros(nbytes, "uint8")


@pytest.mark.parametrize("job", SCALE)
def test_snapshots_predict_runs_up_to_twenty_times_as_large(job):
    for row in memviz.predict(snapshots(job), at=SCALE[job][1]).predictions:
        truth = json.loads((DATA / "scale" / f"{job}_{row.size}.json").read_text())
        requested, reserved = (truth[f"{n}_bytes.all.peak"] for n in ("requested", "reserved"))
        assert row.peak_requested_bytes == pytest.approx(requested, rel=0.05)
        assert row.low_bytes <= reserved <= row.high_bytes
        assert sum(row.roles.values()) == row.peak_requested_bytes
        assert row.fits is None
        if job in ("llama", "gpt2"):
            assert (row.peak_requested_bytes, row.peak_reserved_bytes) == (requested, reserved)
            assert row.high_bytes - row.low_bytes < reserved / 10


@pytest.mark.parametrize(
    ("job", "error"), [("trainer", 0), ("lora", 0), ("cupy", 0.001), ("unet", 0.06)]
)
def test_recordings_do_too(job, error):
    (row,), truth = memviz.predict(recordings(job), at=32).predictions, RERUNS[f"{job}_32"]
    assert row.peak_requested_bytes == pytest.approx(truth["requested_bytes"], rel=error)
    assert row.peak_reserved_bytes == pytest.approx(truth["reserved_bytes"], rel=error)
    assert row.low_bytes <= truth["reserved_bytes"] <= row.high_bytes


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.integers(1, 99)), min_size=1, max_size=12))
def test_any_program_of_powers_of_its_size_is_predicted_to_the_byte(blocks):
    def job(size):
        held = {"input": zeros(1000 * size)}
        for place, degree, constant, factor in blocks:
            held[place] = zeros(1024 * constant * (degree < 2) + 64 * factor * size**degree)

    *small, (_, large) = watched(job, 2, 3, 5, 17).items()
    (row,) = memviz.predict(dict(small), at=17).predictions
    assert row.peak_requested_bytes == large.summary().pools[0].peak_requested_bytes


def test_attention_over_an_images_patches_grows_with_the_fourth_power():
    def job(side):
        tokens = (side // 16) ** 2 + 1
        return zeros(tokens * 64), zeros(12 * tokens**2), zeros(8)

    (row,) = memviz.predict(watched(job, 32, 48, 64), at=512).predictions
    assert row.peak_requested_bytes == 1025 * 64 + 12 * 1025**2 + 8


def test_two_runs_assume_a_line_and_say_so_and_the_range_has_the_square():
    runs = watched(lambda n: (zeros(4096 * n * n), zeros(8)), 2, 4)
    result = memviz.predict(runs, at=20)
    assert result.predictions[0].peak_requested_bytes == 4096 * (16 + 6 * 16) + 8
    assert result.predictions[0].high_bytes >= 4096 * 400
    assert "straight line" in repr(result)
    assert "straight line" not in repr(memviz.predict(snapshots("llama"), at=8))


def test_a_loop_over_the_same_data_has_fewer_turns_at_a_larger_size():
    def job(size):
        for _ in range(120 // size):
            batch = zeros(1000 * size)
            np.concatenate([batch, batch])
            del batch

    (row,) = memviz.predict(watched(job, 2, 3, 4), at=40).predictions
    assert row.peak_requested_bytes == 120_000


def test_the_largest_size_fits_by_its_high_bound_and_the_next_does_not():
    capacity = RERUNS["trainer_32"]["reserved_bytes"] + 600 * MiB
    result = memviz.predict(recordings("trainer"), capacity_bytes=capacity)
    largest, following = result.predictions
    assert 32 <= result.largest_size == largest.size == following.size - 1 <= 36
    assert (largest.fits, following.fits) == (True, False)
    assert largest.peak_reserved_bytes <= largest.high_bytes <= capacity < following.high_bytes
    assert memviz.predict(recordings("trainer"), capacity_bytes="1GiB").largest_size == 0


def test_a_size_that_ran_within_the_capacity_fits():
    runs = recordings("trainer")
    capacity = memviz.open(runs[4]).summary().pools[0].peak_reserved_bytes
    result = memviz.predict(runs, capacity_bytes=capacity)
    assert [run.fits for run in result.runs] == [True] * 3
    assert result.largest_size == 4


def test_with_no_size_and_no_capacity_it_takes_the_gpus_room_or_else_some_multiples():
    assert 30 * 2**30 < memviz.predict(recordings("trainer")).capacity_bytes < 80 * 2**30
    assert [row.size for row in memviz.predict(snapshots("llama")).predictions] == [8, 16, 32]


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        (snapshots("llama") | {4: snapshots("vit")[4]}, "not the same job.*size"),
        (recordings("trainer") | {3: recordings("lora")[3]}, "not the same job"),
        (recordings("trainer") | {3: recordings("cupy")[3]}, "differ in their allocators.*cupy"),
        (dict.fromkeys((2, 3, 4), snapshots("llama")[2]), "No block is larger at size 4"),
        (dict(zip((3, 2, 4), snapshots("llama").values(), strict=True)), "does not follow the"),
        (dict.fromkeys((2, 3), DATA / "pytorch/varlen.pickle.gz"), "depend on its data.*train.py"),
        (dict.fromkeys((2, 3), DATA / "pytorch/oomfull.pickle.gz"), "size 2 ran out of memory"),
        (dict.fromkeys((2, 3), DATA / "pytorch/short_nohistory.pickle.gz"), "size 2.*history"),
        ({2: snapshots("llama")[2]}, "two sizes or more"),
        (dict.fromkeys((0, 2), ""), "a size must be from 1"),
    ],
)
def test_runs_that_can_predict_nothing_are_refused_with_the_reason(runs, said):
    with pytest.raises(ValueError, match=said):
        memviz.predict(runs, at=16)


def test_a_job_whose_blocks_get_more_and_not_larger_is_refused():
    with pytest.raises(ValueError, match=r"peaks at .*test_sizes\.py"):
        memviz.predict(watched(lambda n: [zeros(9000) for _ in range(n)], 20, 30, 40), at=80)


def test_the_command_gives_json_and_a_picture(tmp_path):
    runs = [f"{size}={path}" for size, path in snapshots("llama").items()]
    options = ["--at", "16", "--at", "48", "--capacity", "8GiB", "--plot", tmp_path / "peak.svg"]
    data = json.loads(call([*MEMVIZ, "predict", *runs, *options, "--json"], ROOT).stdout)
    assert [(row["size"], row["fits"]) for row in data["predictions"]] == [(16, True), (48, False)]
    assert data["predictions"][0]["peak_reserved_bytes"] == 5958008832
    assert 16 < data["largest_size"] < 48
    picture = (tmp_path / "peak.svg").read_text()
    assert all(words in picture for words in ("capacity", "measured", "activations, estimated"))


@pytest.mark.parametrize(
    ("words", "said"), [(["a.memviz"], "as in 2=a.memviz"), (["2=a", "2=b"], "2 is given twice")]
)
def test_bad_arguments_are_named(words, said):
    result = call([*MEMVIZ, "predict", *words], ROOT)
    assert (result.returncode, said in result.stderr) == (2, True)


def test_fit_gives_a_number_that_shows_its_runs(no_gpu):
    calls = []

    def step(size):
        calls.append(size)
        return zeros(1000 * size * size), zeros(50_000 * size)

    largest = memviz.fit(step, capacity_bytes=5_000_000)
    assert (largest, f"{largest}", largest.largest_size) == (50, "50", 50)
    assert sorted(set(calls)) == [2, 3, 4, 50]
    assert type(pickle.loads(pickle.dumps(largest))) is int
    assert "a real run confirmed" in largest._repr_html_()


def test_fit_steps_down_where_a_larger_size_has_a_surprise(no_gpu):
    def step(size):
        return zeros(10_000 * size), zeros(600_000 if size > 20 else 8), zeros(8)

    largest = memviz.fit(step, capacity_bytes=1_000_000)
    assert 36 <= largest <= 39


def test_fit_finds_a_size_below_the_small_ones_and_passes_on_other_errors(no_gpu):
    assert memviz.fit(lambda n: zeros(1000 * n), capacity_bytes=1500) == 1
    with pytest.raises(memviz.OutOfMemoryError, match=r"step\(1\)"):
        memviz.fit(lambda n: zeros(1000 * n), capacity_bytes=500)
    with pytest.raises(ZeroDivisionError):
        memviz.fit(lambda n: zeros(n // (n - 3) + 9), capacity_bytes=1500)


@pytest.mark.slow
def test_fit_in_a_pytorch_process_gives_its_memory_and_its_cap_back(cuda):
    cuda(ROOT / "tests/whatif/programs/fit_a_step.py")
