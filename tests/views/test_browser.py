"""The live view in real JupyterLab."""

import pytest

from tests.support.jupyter import is_busy, run_cell, running_lab, wait_until_idle
from tests.support.tools import ROOT

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
    assert lab.errors == []


def wait_for_text(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def test_the_view_changes_and_answers_while_a_cell_is_busy(lab, tmp_path):
    page = lab.open(f"""
import os, memviz, numpy as np
def work_until(name):
    while not os.path.exists({str(tmp_path)!r} + name):
        np.ones(1000)  # holds the GIL as a real loop would

host = memviz.HostDevice()
watch, pool = memviz.watch("numpy"), memviz.BucketPool(host, name="frames", rounding="round")
buffer = memviz.SyncedMemory(4096, name={HOSTILE!r}, device=host)
watch.show()
blocks = [pool.allocate(2**20) for _ in range(3)]
buffer.mutable_cpu_data()
work_until("/first")
watch.mark({HOSTILE!r})
pool.free(blocks.pop())
pool.free(pool.allocate(2**20))
buffer.gpu_data()
work_until("/second")
watch.stop()
""")
    run_cell(page, 0)
    wait_for_text(page, ".mv-pool", "3.0 MiB of 3.0 MiB reserved")
    wait_for_text(page, ".mv-lane", "HEAD_AT_CPU")
    view = page.locator(".memviz").element_handle()
    frames = int(view.get_attribute("data-frames"))
    curve = page.get_attribute(".mv-timeline path.mv-in-use", "d")

    (tmp_path / "first").touch()
    wait_for_text(page, ".mv-lane", "▲ 1 ▼ 0")
    wait_for_text(page, ".mv-lane", "SYNCED")
    assert page.inner_text(".mv-buckets").split()[-7:] == [
        "1",
        "MiB",
        "3.0",
        "MiB",
        "2",
        "1",
        "25%",
    ]
    assert page.get_attribute(".mv-timeline path.mv-in-use", "d") != curve
    assert page.get_attribute("path.mv-copies", "d")
    assert int(view.get_attribute("data-frames")) > frames  # the same element: drawn in place
    assert page.inner_text(".mv-lane b") == HOSTILE
    assert page.locator(".memviz script, .memviz img").count() == 0

    page.hover(".mv-timeline .mv-body")
    wait_for_text(page, ".mv-readout", "reserved")
    page.locator(".mv-pool", has_text="numpy").click()
    wait_for_text(page, ".mv-bucket", "≤ 8 KiB")
    assert is_busy(page)

    (tmp_path / "second").touch()
    wait_for_text(page, ".mv-status", "stopped")


def test_running_a_cell_again_leaves_one_thread_and_one_widget(lab):
    page = lab.open(
        "import memviz\nwith memviz.watch() as earlier:\n    pass\nearlier",
        "import numpy as np\nwatch = memviz.watch('numpy')\narray = np.ones(2**17)\nwatch",
        """
import threading, time, ipywidgets
widgets = [w for w in ipywidgets.widgets.widget._instances.values() if hasattr(w, "frame")]
sent = []
widgets[-1].observe(sent.append)
time.sleep(1)
threads = [thread.name for thread in threading.enumerate()].count("memviz-view")
print(f"widgets={len(widgets)} threads={threads} idle frames={len(sent)}.")
""",
    )
    for run, cell in enumerate([0, 1, 1, 1, 1], 1):
        run_cell(page, cell)
        wait_for_text(page, ".jp-InputPrompt", f"[{run}]")
    run_cell(page, 2)
    wait_for_text(page, ".jp-OutputArea-output", "widgets=")
    assert "widgets=2 threads=1 idle frames=0." in page.inner_text(".jp-Notebook")
    assert [text[:4] for text in page.locator(".mv-status").all_inner_texts()] == ["stop", "live"]
    assert "1.0 MiB of" in page.locator(".mv-pool").last.inner_text()


def test_cells_that_await_are_seen_and_sites_name_their_cell(lab):
    page = lab.open(
        "import asyncio, memviz, numpy as np\nawait asyncio.sleep(0)\nw = memviz.watch('numpy')",
        "await asyncio.sleep(0)\n\nfirst = np.ones(2**17)",
        "w.summary()",
    )
    for cell in range(3):
        run_cell(page, cell)
    row = page.locator(".jp-RenderedHTML tr", has_text="Cell [2], line 3").inner_text()
    assert row.split("\t")[1:] == ["numpy", "1.0 MiB", "1.0 MiB", "3", "first = np.ones(2**17)"]
    wait_until_idle(page)


def test_the_tour_runs(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks/tour.ipynb", 4)
    nbclient.execute(notebook, timeout=120)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("application/vnd.jupyter.widget-view+json" in o.get("data", {}) for o in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_files_open_in_the_same_view_with_their_doubts(lab, tmp_path):
    data, cut = ROOT / "tests" / "data", tmp_path / "<img src=x onerror=alert(3)>"
    names = ["pytorch/oomfrag.pickle.gz", "rmm/sort.dev0.csv", "pytorch/short_nohistory.pickle.gz"]
    page = lab.open(f"""
import memviz, os
for path in {[str(data / name) for name in names]!r}:
    memviz.open(path).show()
memviz.open({str(data / "pytorch/varlen_wrapped.pickle.gz")!r}).save({str(cut)!r})
os.truncate({str(cut)!r}, os.path.getsize({str(cut)!r}) - 1)
memviz.open({str(cut)!r})
""")
    run_cell(page, 0)
    wait_for_text(page, ".mv-remarks", "cut short")
    failed, log, state_only, wrapped = page.locator(".memviz").all()
    assert "22.0 MiB of 1.4 GiB reserved" in failed.inner_text()
    assert failed.locator("path.mv-failure").count() == 1
    assert "~12.3 MiB in use" in log.inner_text()
    assert (log.locator("path.mv-in-use").count(), log.locator("path.mv-cached").count()) == (1, 0)
    assert "This file has no history." in state_only.inner_text()
    assert "≥ 5.7 GiB reserved" in wrapped.inner_text()
    assert wrapped.locator(".mv-status").inner_text() == cut.name


TRAINING = """
import os, time, memviz, torch
watch = memviz.watch("pytorch")
watch.show()
def tensor(mebibytes):
    return torch.empty(mebibytes * 2**18, device="cuda")
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
weights, staging = [tensor(64) for _ in range(8)], torch.empty(2**20, pin_memory=True)
watch.mark("loaded")
for step in range(2000):
    activations = [tensor(10 + 7 * (step % 9)) for _ in range(24)]
    del activations
    optimizer.step()
    time.sleep(0.1)
    if step == 20:
        try:
            tensor(8192)
        except torch.OutOfMemoryError:
            pass
    if os.path.exists("enough"):
        break
watch.stop()
"""


def test_pytorch_and_its_gpu_are_drawn_while_a_cell_trains(faked_driver, tmp_path, lab):
    with lab.another(tmp_path, **faked_driver) as faked:
        page = faked.open(TRAINING)
        run_cell(page, 0)
        wait_for_text(page, ".mv-notes", "1 request ran out of memory")
        wait_for_text(page, ".mv-device", "300.0 MiB outside the pools")
        assert "100.0 MiB other processes" in page.inner_text(".mv-device")
        assert page.locator(".mv-bucket", has_text="≤ 64 MiB").count() == 1
        assert page.get_attribute("path.mv-step", "d").count("M") >= 20
        page.locator(".mv-pool", has_text="pytorch-pinned").click()
        wait_for_text(page, ".mv-bucket-panel", "tells only its totals")
        assert is_busy(page)
        (tmp_path / "enough").touch()
        wait_for_text(page, ".mv-status", "stopped")
    assert faked.errors == []
