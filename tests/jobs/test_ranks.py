"""Which processes are ranks, and which files are a run's."""

import os
import shutil
from pathlib import Path

import pytest

import memviz
from memviz.capture import origin
from tests.support.runs import MEMVIZ, call
from tests.support.scraping import finish, running, samples
from tests.support.tools import wait_for

PROGRAMS = Path(__file__).with_name("programs")
RUN = [*MEMVIZ, "run", "--watch", "numpy"]


@pytest.mark.parametrize(
    ("variables", "rank", "count"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4", None, None),  # sbatch, with no srun
        ("SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4", 3, 4),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1", None, None),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 NODE_RANK=0 LOCAL_RANK=2 WORLD_SIZE=4", 2, 4),
        ("NODE_RANK=0 LOCAL_RANK=0 WORLD_SIZE=1", None, None),
        ("NODE_RANK=1 LOCAL_RANK=2 WORLD_SIZE=8", None, None),  # until it joins the process group
    ],
)
def test_a_process_is_a_rank_only_among_others_that_were_started(
    variables, rank, count, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert (origin.rank(), origin.rank_count()) == (rank, count)


@pytest.mark.slow
def test_lightnings_ranks_are_labelled_though_the_first_began_alone(tmp_path):
    def held():
        found = [s for file in tmp_path.glob("*.prom") for s in samples(file.read_text())]
        return {
            (s.labels.get("job_id"), s.labels.get("rank")): s.value
            for s in found
            if s.name == "memviz_in_use_bytes"
        }

    options = ["-o", "run.memviz", "--metrics-textfile", ".", "--metrics-window", 1]
    with running([*RUN, *options, PROGRAMS / "lightning_ranks.py"], tmp_path) as job:
        wait_for(lambda: held() == {(None, None): 100})
        job.stdin.write(b"\n")
        job.stdin.flush()
        wait_for(lambda: held() == {("node1:12910", "0"): 100, ("node1:12910", "1"): 101})
        finish(job)
    told = call([*MEMVIZ, "summary", ".", "--max-peak", "1MiB"], tmp_path)
    assert told.returncode == 0, told.stdout + told.stderr
    assert [line[:6] for line in told.stdout.splitlines() if " numpy " in line] == [
        "rank 0",
        "rank 1",
    ]


@pytest.mark.slow
def test_overwriting_removes_that_runs_workers_and_nothing_else(tmp_path):
    def record(*options, folder=tmp_path):
        before = set(folder.iterdir())
        job = call([*RUN, *options, PROGRAMS / "pool_of_workers.py", "fork"], folder, "\n")
        assert job.returncode == 0, job.stderr
        return set(folder.iterdir()) - before

    (elsewhere := tmp_path / "elsewhere").mkdir()
    strangers = record("-o", "run.memviz", folder=elsewhere) - {elsewhere / "run.memviz"}
    old_workers = record("-o", "run.memviz") - {tmp_path / "run.memviz"}
    record("-o", "run.best.memviz")
    for file in strangers:
        shutil.copy(file, tmp_path)
    shutil.copy(min(old_workers), tmp_path / "run.pid1.memviz")
    (tmp_path / "run.pid2.memviz").write_text("notes")
    before = set(tmp_path.iterdir())
    new_workers = record("-o", "run.memviz", "--overwrite")
    assert (len(old_workers), len(new_workers)) == (2, 2)
    assert before - set(tmp_path.iterdir()) == old_workers


@pytest.mark.slow
def test_overwriting_with_fewer_ranks_removes_those_that_the_job_lacks(tmp_path):
    (tmp_path / "job.py").write_text("import numpy; kept = numpy.ones(9)")
    for count in (3, 2):
        for rank in range(count):
            command = [*RUN, "-o", "run.memviz", "--overwrite", "job.py"]
            assert call(command, tmp_path, RANK=str(rank), WORLD_SIZE=str(count)).returncode == 0
    files = sorted(tmp_path.glob("*.memviz"))
    assert [file.name for file in files] == ["run.rank0.memviz", "run.rank1.memviz"]
    assert not any(memviz.open(file).summary().cut_short for file in files)


@pytest.mark.slow
def test_overwriting_removes_the_files_of_that_runs_restarts(tmp_path):
    (tmp_path / "job.py").write_text("import numpy; kept = numpy.ones(9)")
    counts = []
    for restarts in "0120":
        command = [*RUN, "-o", "run.memviz", "--overwrite", "job.py"]
        assert call(command, tmp_path, SLURM_RESTART_COUNT=restarts).returncode == 0
        counts.append(len([*tmp_path.glob("*.memviz")]))
    assert counts == [1, 2, 3, 1]
