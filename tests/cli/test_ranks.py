import json
import shutil

import pytest

import memviz
from memviz.cli.main import main
from tests.support.runs import DATA
from tests.support.tools import MiB, here


def record(folder, rank, monkeypatch, *, extra_mib=0, fails=False, name=None):
    """Gives the line of what is extra."""
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "12")
    with memviz.watch("numpy") as watch:
        pool = memviz.DirectAllocator(memviz.HostDevice(64 * MiB), name="weights")
        blocks = [pool.allocate(8 * MiB)]
        blocks += [pool.allocate(MiB) for _ in range(extra_mib)]
        line = here(-1)
        if fails:
            with pytest.raises(memviz.OutOfMemoryError):
                pool.allocate(99 * MiB)
    watch.save(folder / (name or f"run.rank{rank}.memviz"))
    for block in blocks:
        pool.free(block)
    return line


@pytest.fixture
def summary(capfd):
    def run(*arguments):
        return main(["summary", *map(str, arguments)]), *capfd.readouterr()

    return run


def weights(told):
    return [pool for pool in told["pools"] if pool["name"].startswith("weights")]


def test_ranks_stand_in_order_and_the_odd_one_is_named_with_its_line(
    tmp_path, monkeypatch, summary
):
    for rank in (0, 1, 10):
        record(tmp_path, rank, monkeypatch)
    line = record(tmp_path, 2, monkeypatch, extra_mib=16)
    (tmp_path / "train.log").write_text("not a recording")
    (tmp_path / "data.pickle").write_bytes(b"\x80\x04K\x01.")
    status, out, err = summary(tmp_path)
    rows = [" ".join(row.split()) for row in out.splitlines() if " weights " in row][:4]
    assert (status, err, [row.split()[1] for row in rows]) == (0, "", ["0", "1", "2", "10"])
    assert rows[2].endswith("24.0 MiB 24.0 MiB 24.0 MiB 3.00 0 unlike the rest")
    assert rows[3].endswith("8.0 MiB 8.0 MiB 8.0 MiB 1.00 0")
    assert f"{line.rpartition('/')[2]} 16.0 MiB" in out
    assert "no recording of rank 3, rank 4" in out
    assert "rank 9, rank 11." in out
    told = json.loads(summary(tmp_path, "--json")[1])
    assert [(p["rank"], p["in_use_bytes"] // MiB) for p in weights(told)] == [
        *((0, 8), (1, 8), (2, 24), (10, 8))
    ]
    assert [(o["rank"], o["median_bytes"]) for o in told["outliers"]] == [(2, 8 * MiB)]


def test_gates_name_the_rank_and_a_shared_finding_is_told_once(tmp_path, monkeypatch, summary):
    for rank in range(3):
        record(tmp_path, rank, monkeypatch, extra_mib=rank, fails=rank > 0)
    status, out, err = summary(*sorted(tmp_path.iterdir()), "--max-peak", "9MiB")
    assert (status, err.count("failed on"), "rank 2: failed on peak" in err) == (1, 1, True)
    assert (out.count("out of memory in rank"), out.count("Also in rank")) == (1, 1)
    assert summary(tmp_path, "--fail-on", "out_of_memory")[2].count("failed on") == 2
    assert summary(*tmp_path.iterdir(), "--fail-on", "leak")[0] == 0
    status, _, err = summary(tmp_path, "--fail-on", "leak")
    assert (status, "can't tell: there is no recording of rank 3" in err) == (2, True)


def test_a_damaged_file_is_named_and_the_others_are_shown(tmp_path, monkeypatch, summary):
    record(tmp_path, 0, monkeypatch)
    record(tmp_path, 0, monkeypatch, name="run.rank0.pid7.memviz")
    (tmp_path / "run.rank1.memviz").write_bytes(b"")
    status, out, err = summary(tmp_path)
    assert (status, "run.rank1.memviz: it is empty" in err) == (2, True)
    assert "run.rank0.pid7.memviz" in out


def test_pytorchs_own_snapshots_take_their_ranks_from_their_names(tmp_path, summary):
    for rank, name in enumerate(("varlen", "varlen", "oomfrag")):
        shutil.copy(
            DATA / "pytorch" / f"{name}.pickle.gz", tmp_path / f"rank_{rank}_memory.pickle.gz"
        )
    told = json.loads(summary(tmp_path, "--json")[1])
    assert [process["rank"] for process in told["processes"]] == [0, 1, 2]
    assert [outlier["rank"] for outlier in told["outliers"]] == [2]


def test_a_folder_with_nothing_to_read_says_so(tmp_path, summary):
    status, _, err = summary(tmp_path)
    assert (status, "There is no recording" in err) == (2, True)
    assert "--at takes one file" in summary(tmp_path, "--at", "peak")[2]
