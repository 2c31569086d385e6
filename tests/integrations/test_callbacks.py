"""The callbacks, by what the trackers' own files hold afterwards."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import memviz
from tests.support.tools import needs, run_python

PROGRAMS = Path(__file__).with_name("programs")
FRAMEWORKS = pytest.mark.parametrize("framework", ["transformers", "lightning"])

pytestmark = pytest.mark.slow


def train(cuda, framework, folder, *ways, **more):
    needs(framework, *({*ways} - {"fails"}))
    variables = {"CUDA_VISIBLE_DEVICES": "0", "TENSORBOARD_LOGGING_DIR": str(folder), **more}
    result = cuda(PROGRAMS / "training.py", framework, str(folder), *ways, **variables)
    assert "memviz failed" not in result.stderr
    told = next(line for line in result.stdout.splitlines() if line.startswith('{"truths"'))
    return result, json.loads(told)


@FRAMEWORKS
def test_tensorboard_has_pytorchs_own_figures_at_each_logged_step(cuda, framework, tmp_path):
    result, told = train(cuda, framework, tmp_path, "tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")).parent)).Reload()
    prefix = "train/" * (framework == "transformers")
    for name in ("in_use", "reserved", "step_peak", "role/optimizer_state"):
        logged = {e.step: e.value for e in events.Scalars(f"{prefix}memviz/{name}_bytes")}
        assert len(logged) == 3
        truth = {step: told["truths"][str(step)][name] for step in logged}
        assert logged == pytest.approx(truth, abs=2**15 * name.startswith("role"))
    peaks, rooms = (events.Scalars(f"{prefix}memviz/{n}_bytes") for n in ("step_peak", "headroom"))
    assert peaks[0].value + rooms[0].value == pytest.approx(1000 * 2**20)
    assert peaks[2].value < peaks[1].value < peaks[0].value
    assert {"training", "evaluation", "saving", f"step {peaks[0].step}"} <= set(told["marks"])
    assert "memviz" not in result.stdout


@FRAMEWORKS
def test_a_failure_is_explained_and_leaves_its_files_beside_earlier_ones(cuda, framework, tmp_path):
    (tmp_path / "out-of-memory.html").write_text("earlier")
    result, _ = train(cuda, framework, tmp_path, "fails")
    assert "during evaluation" in " ".join(result.stderr.split())
    assert (tmp_path / "out-of-memory.html").read_text() == "earlier"
    assert (tmp_path / "out-of-memory-2.html").read_text().startswith("<!doctype html>")
    finding = memviz.open(tmp_path / "out-of-memory-2.memviz").summary().findings[0]
    assert finding.kind == "out_of_memory"


@pytest.mark.optional
@FRAMEWORKS
def test_the_same_keys_reach_mlflow_and_wandb(faked, framework, tmp_path):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_DIR": str(tmp_path),
        "WANDB_ERROR_REPORTING": "false",
    }
    variables |= {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "DO_NOT_TRACK": "true"}
    train(faked, framework, tmp_path, "mlflow", "wandb", **variables)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        keys = {key for (key,) in store.execute("select key from metrics") if "memviz/" in key}
    assert len({key for key in keys if "pinned" not in key}) == 21
    offline = next(tmp_path.rglob("*.wandb")).read_bytes()
    assert all(key.encode() in offline for key in keys)


def test_other_ranks_peaks_are_logged_with_no_collective_call(faked, tmp_path):
    def run(rank):
        faked(PROGRAMS / "two_ranks.py", str(tmp_path / "store"), RANK=str(rank))

    with ThreadPoolExecutor() as threads:
        list(threads.map(run, (0, 1)))


def test_the_trainers_callback_keeps_no_variable_of_its_callers_alive(tmp_path):
    needs("transformers")
    run_python(f"""
import gc, threading, types, weakref
from memviz.integrations.transformers import MemvizCallback
def train(callback):
    local = threading.Event()
    callback.on_train_begin(types.SimpleNamespace(output_dir={str(tmp_path)!r}), None, None)
    return weakref.ref(local)
train(callback := MemvizCallback())  # the first call imports, which can leave cycles
gc.disable()
assert train(callback)() is None
""")
