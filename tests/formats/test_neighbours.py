"""Files that users take for those that memviz reads, and snapshots that have little in them."""

import gzip
import io
import json
import pickle
import zipfile

import pytest

import memviz
from tests.support.runs import snapshot

TRACE = json.dumps({"schemaVersion": 1, "deviceProperties": [], "traceEvents": []}).encode()
PAGE = b'<!DOCTYPE html>\n<script type="module">\nimport {add_local_files} from "MemoryViz.js"'
DEBUG_LOG = b"[ 4242][10:02:11:123456][info  ] ----- RMM LOG BEGIN [PTDS DISABLED] -----\n"


def as_torch_saves(data, *more):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in ("data.pkl", "byteorder", *more, "version"):
            archive.writestr(f"saved/{name}", pickle.dumps(data, 2) if "pkl" in name else b"3")
    return content.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TRACE, "profiler's trace.*_dump_snapshot"),
        (PAGE, "page that PyTorch drew.*_dump_snapshot"),
        (DEBUG_LOG, r"RMM's debug log.*rmm.enable_logging\("),
        (as_torch_saves({}, "data/0"), "holds tensors.*_dump_snapshot"),
        (as_torch_saves({})[:-30], "damaged"),
    ],
    ids=["trace", "page", "debug log", "checkpoint", "cut"],
)
def test_a_neighbour_is_named_with_what_to_save_instead(content, message, pack, tmp_path):
    (tmp_path / "file").write_bytes(pack(content))
    with pytest.raises(memviz.FormatError, match=message):
        memviz.open(tmp_path / "file")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_snapshot_from_torch_save_opens_as_the_snapshot_does(pack, tmp_path):
    (tmp_path / "file").write_bytes(pack(as_torch_saves(snapshot("oomfrag"))))
    assert memviz.open(tmp_path / "file").summary() == memviz.open(snapshot("oomfrag")).summary()


def test_a_trace_with_no_request_is_not_called_an_unused_pool():
    idle = snapshot("steady")
    freed = {e["addr"]: e for e in idle["device_traces"][0] if e["action"] == "free_completed"}
    last = [*freed.values()][-1]
    idle["device_traces"] = [[{**last, "action": "free_requested"}, last]]
    with pytest.raises(ValueError, match=r"MiB is in use, but the trace has no allocation. Call"):
        memviz.open(idle).what_if()
