import gzip
import io
import json
import pickle
import re
import subprocess
import zipfile

import pytest

import memviz
from memviz.cli.main import main
from memviz.formats import source
from memviz.model import progress
from tests.support.runs import DATA, MEMVIZ, call, environment, snapshot
from tests.support.tools import MiB

PACKED = (DATA / "pytorch" / "oomfrag.pickle.gz").read_bytes()


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return content.getvalue()


BAD = {
    "is empty": b"",
    "it is empty": gzip.compress(b""),
    "gzip file is truncated": PACKED[:-3],
    "gzip file is corrupt": PACKED[:-6] + b"\0\0" + PACKED[-4:],
    "pickle is truncated": gzip.decompress(PACKED)[:-100],
    "pickle is corrupt": b"\x80\x04\xff",
    "holds a dict with no segments": pickle.dumps({"weights": 1}),
    "holds a list with no segments": pickle.dumps([1, 2]),
    "'total_size' is missing": pickle.dumps({"segments": [{"address": 1}]}),
    "not a memviz recording": b"name,size\nx,1\n",
    "or an RMM log": bytes(range(256)),
    "zip archive": zipped(),
    "within its header": b"\x89memviz\r",
}


@pytest.mark.parametrize("cause", [*BAD, "No such file", "Is a directory"])
@pytest.mark.parametrize("command", [["summary"], ["export", "--to", "csv", "-o", "-"]])
def test_a_bad_file_gives_one_line_that_names_the_cause_and_exit_2(tmp_path, capfd, cause, command):
    path = tmp_path / "the\nfile"
    if cause in BAD:
        path.write_bytes(BAD[cause])
    elif cause == "Is a directory":
        path.mkdir()
        cause = cause if "export" in command else "There is no recording"
    assert main([*command, str(path)]) == 2
    out, error = capfd.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert cause in error
    assert "the\\nfile" in error


@pytest.mark.parametrize("packed", [False, True])
def test_the_format_is_told_from_the_content(tmp_path, capsys, packed):
    expected = memviz.open(snapshot("oomfrag"))
    expected.save(tmp_path / "saved")
    for content in (gzip.decompress(PACKED), (tmp_path / "saved").read_bytes()):
        (tmp_path / "log.csv").write_bytes(gzip.compress(content) if packed else content)
        assert main(["summary", str(tmp_path / "log.csv"), "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == expected.summary().to_dict()


def test_a_pipe_is_read_like_a_file():
    command = [*MEMVIZ, "summary", "/dev/stdin"]
    result = subprocess.run(command, input=PACKED, env=environment(), capture_output=True)
    assert result.stdout.decode().strip() == str(memviz.open(snapshot("oomfrag")).summary())


def test_a_file_that_unpacks_past_the_limit_is_refused_before_it_is_held(tmp_path, monkeypatch):
    (tmp_path / "bomb").write_bytes(gzip.compress(b"\x80\x04") + gzip.compress(bytes(MiB)) * 9000)
    monkeypatch.setattr(source.InputFile, "read_all", None)
    with pytest.raises(memviz.FormatError, match=r"limit of 8\.0 MiB.*--max-unpacked"):
        memviz.open(tmp_path / "bomb", max_unpacked_bytes=8 * MiB)


def test_the_limit_is_exact_and_adjustable(tmp_path):
    size, path = len(gzip.decompress(PACKED)), tmp_path / "file"
    for content in (PACKED, gzip.decompress(PACKED)):
        path.write_bytes(content)
        assert main(["summary", str(path), "--max-unpacked", str(size)]) == 0
        assert main(["summary", str(path), "--max-unpacked", str(size - 1)]) == 2


def test_a_recordings_own_chunks_count_against_the_limit(tmp_path, host):
    watch, pool = memviz.watch("numpy", history_events=0), memviz.ArenaPool(host)
    blocks = [pool.allocate(1) for _ in range(20_000)]
    watch.save(tmp_path / "run")
    assert (tmp_path / "run").stat().st_size < MiB < len(blocks) * 56
    with pytest.raises(memviz.FormatError, match="limit"):
        memviz.open(tmp_path / "run", max_unpacked_bytes=MiB)


def test_lists_that_a_pickle_shares_count_each_time(tmp_path):
    trace = [{"action": "oom", "size": 1}] * 1000
    (tmp_path / "file").write_bytes(pickle.dumps({"segments": [], "device_traces": [trace] * 200}))
    with pytest.raises(memviz.FormatError, match="limit"):
        memviz.open(tmp_path / "file", max_unpacked_bytes=MiB)


def test_a_lower_bound_keeps_its_sign_in_ascii():
    command = [*MEMVIZ, "summary", DATA / "pytorch" / "short_nohistory.pickle.gz"]
    assert ">= 600.0 MiB" in call(command, DATA, PYTHONIOENCODING="ascii").stdout


def test_a_long_load_shows_progress_and_a_short_one_does_not(tmp_path, capsys, monkeypatch):
    memviz.open(DATA / "pytorch" / "leak.pickle.gz")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "IN_LOG_SECONDS", (0, 0))
    (tmp_path / "plain").write_bytes(pickle.dumps({"segments": [], "more": bytes(4 * MiB)}))
    memviz.open(tmp_path / "plain")
    assert re.search(r"(?m)^memviz: reading, [45]\d%$", capsys.readouterr().err)

    monkeypatch.setattr(progress, "ON_SCREEN_SECONDS", (0, 0))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    memviz.open(DATA / "rmm" / "sort.dev0.csv")
    *shown, last, end = capsys.readouterr().err.split("\r")
    assert "memviz: reading, 100%" in shown
    assert (last.strip(), end) == ("", "")


def test_what_is_neither_a_path_nor_a_snapshot_is_named():
    with pytest.raises(TypeError, match="not a bytes"):
        memviz.open(PACKED)
    with pytest.raises(FileNotFoundError):
        memviz.open("no such file")
