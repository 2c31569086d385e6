"""The dashboard in real JupyterLab."""

import re

import pytest

from tests.support.dashboard import STORY, check_the_story, expect, open_tab, point_at, shows
from tests.support.jupyter import command, is_busy, run_cell, running_lab, wait_until_idle
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

COUNT = """
import threading, time, ipywidgets
widgets = [w for w in ipywidgets.widgets.widget._instances.values() if hasattr(w, "dashboard_id")]
sent = []
time.sleep(1)
for widget in widgets:
    widget.observe(sent.append)
{meanwhile}
time.sleep(1)
threads = [thread.name for thread in threading.enumerate()].count("memviz-view")
print(f"widgets={{len(widgets)}} threads={{threads}} frames={{len(sent)}}.")
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
    assert lab.errors == []


def counted(page, cell):
    run_cell(page, cell)
    shows(page, ".jp-OutputArea-output", "widgets=")
    return page.locator(".jp-OutputArea-output", has_text="widgets=").inner_text().strip()


@pytest.fixture(params=["jupyterlab", "notebook"])
def front_end(request, lab, tmp_path_factory):
    if request.param == "jupyterlab":
        yield lab
        return
    with lab.another(tmp_path_factory.mktemp("notebook"), app="notebook") as notebook:
        yield notebook
    # Notebook 7.7 itself logs an error about a plugin's settings.
    assert [error for error in notebook.errors if "'schema'" not in error] == []


def test_every_panel_updates_and_answers_while_a_cell_is_busy(front_end, tmp_path):
    page = front_end.open(f"""{STORY}
import os
def work_until(name):
    while not os.path.exists({str(tmp_path)!r} + name):
        sum(range(1000))  # holds the GIL as a real loop would
watch.show()
work_until("/first")
kept = tell()
work_until("/second")
more = pool.allocate(2 * MiB)
pool.free(pool.allocate(20 * MiB))
work_until("/third")
watch.stop()
""")
    run_cell(page, 0)
    view = page.locator(".memviz")
    shows(view, ".mv-holders", "0 B in use now")
    element = view.element_handle()
    frames = int(element.get_attribute("data-frames"))
    (tmp_path / "first").touch()
    shows(view, ".mv-notes", "peaked at 19.0 MiB")
    view.locator(".mv-to-failure").wait_for()
    shows(view, ".mv-holders", "3.0 MiB in use now")
    assert int(element.get_attribute("data-frames")) > frames  # the same element: drawn in place
    check_the_story(view)

    view.locator(".mv-pause").click()
    frames = element.get_attribute("data-frames")
    (tmp_path / "second").touch()
    expect(view).not_to_have_attribute("data-frames", frames)
    shows(view, ".mv-holders", "19.0 MiB in use at the peak")
    view.locator(".mv-pause").click()
    shows(view, ".mv-notes", "peaked at 25.0 MiB")
    assert "at the peak" not in view.locator(".mv-holders").inner_text()
    view.locator(".mv-jumps button", has_text="Now").click()
    shows(view, ".mv-holders", "5.0 MiB in use now")
    assert is_busy(page)

    (tmp_path / "third").touch()
    shows(view, ".mv-status", "stopped")
    wait_until_idle(page)
    expect(page.locator(".jp-OutputArea img")).to_be_hidden()
    open_tab(view, "What if")
    shows(view, ".mv-whatif tr", "MiB")
    command(page, "apputils:change-theme", {"theme": "JupyterLab Dark"})
    expect(view).to_have_attribute("data-theme", "dark", timeout=30_000)
    command(page, "apputils:change-theme", {"theme": "JupyterLab Light"})
    expect(view).to_have_attribute("data-theme", "light", timeout=30_000)


def test_panels_in_a_layout_share_a_moment_that_the_kernel_works_out(lab):
    page = lab.open(f"""{STORY}
import ipywidgets
kept = tell()
watch.stop()
ipywidgets.VBox([watch.widget("timeline"), watch.widget("sites")])
""")
    run_cell(page, 0)
    timeline, sites = (page.locator(f"[data-panel={name}]") for name in ("timeline", "sites"))
    timeline.locator(".mv-to-peak").click()
    shows(sites, ".mv-site:first-child", "spike = ")
    spike = float(timeline.locator(".mv-cursor").get_attribute("d")[1:].partition(",")[0])
    page.mouse.click(*point_at(timeline.locator("[data-probe]"), spike + 30, 120))
    shows(sites, ".mv-site:first-child", "weights = ")
    shows(timeline, ".mv-holders", "3.0 MiB in use at ")


def test_what_if_replays_with_a_capacity_that_is_typed(lab):
    path = ROOT / "tests/data/pytorch/varlen.pickle.gz"
    page = lab.open(f"import memviz\nmemviz.open({str(path)!r}).widget('whatif')")
    run_cell(page, 0)
    capacity = page.get_by_label("Capacity")
    shows(page, ".mv-recorded", "pytorch")
    for typed, selector, words in (
        ("1 MiB", ".mv-recorded td", re.compile("^no$")),
        ("plenty", ".mv-whatif .mv-empty", "plenty"),
        ("80 GiB", ".mv-recorded td", re.compile("^yes$")),
    ):
        capacity.click()
        capacity.select_text()
        capacity.press_sequentially(typed)
        capacity.press("Enter")
        shows(page, selector, words)
        expect(capacity).to_have_value(typed)


def test_running_a_cell_fifty_times_leaves_one_updater(lab):
    page = lab.open(
        "import memviz\nwith memviz.watch() as earlier:\n    pass\nearlier",
        "watch = memviz.watch('cupy')\nwatch",
        COUNT.format(meanwhile=""),
    )
    for run, cell in enumerate([0, *[1] * 50], 1):
        run_cell(page, cell)
        shows(page, ".jp-InputPrompt", f"[{run}]")
    assert counted(page, 2) == "widgets=2 threads=1 frames=0."
    assert [text[:4] for text in page.locator(".mv-status").all_inner_texts()] == ["stop", "live"]


@pytest.mark.smoke
def test_an_array_of_a_later_cell_is_shown_with_its_line(lab):
    """`.ci/release` runs this one, so it needs nothing but memviz and JupyterLab."""
    page = lab.open("import memviz, numpy as np\nmemviz.watch('numpy')", "array = np.ones(2**20)")
    run_cell(page, 0)
    shows(page, ".mv-status", "live")
    run_cell(page, 1)
    shows(page, ".mv-holders", "8.0 MiB in use now")
    shows(page, ".mv-holders", "Cell [2], line 1")


def test_a_closed_view_stops_its_updates(lab):
    page = lab.open(
        "import memviz, numpy as np\nmemviz.watch('numpy')",
        COUNT.format(meanwhile="array = np.ones(2**17)"),
    )
    run_cell(page, 0)
    shows(page, ".mv-status", "live")
    wait_until_idle(page)
    command(page, "notebook:clear-all-cell-outputs")
    expect(page.locator(".memviz")).to_have_count(0)
    assert counted(page, 1) == "widgets=1 threads=0 frames=0."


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
    shows(page, ".mv-remarks", "cut short")
    failed, log, state_only, wrapped = page.locator(".memviz").all()
    assert "22.0 MiB in use at the failure" in failed.inner_text()
    assert failed.locator("[data-probe] path.mv-failure").count() == 1
    assert "peaked at ~" in log.inner_text()
    assert log.locator(".mv-layers path").count() > 0
    assert log.locator(".mv-layers path.mv-cached").count() == 0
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
        shows(page, ".mv-findings", "and the program went on")
        shows(page, ".mv-device", "300.0 MiB outside the pools")
        assert "100.0 MiB other processes" in page.inner_text(".mv-device")
        shows(page, ".mv-holder", "torch.empty(mebibytes")
        open_tab(page, "Buckets")
        shows(page, ".mv-bucket", "≤ 64 MiB")
        assert page.get_attribute("path.mv-step", "d").count("M") >= 10
        page.locator(".mv-pool", has_text="pytorch-pinned").click()
        shows(page, ".mv-bucket-panel", "tells only its totals")
        assert is_busy(page)
        (tmp_path / "enough").touch()
        shows(page, ".mv-status", "stopped")
    assert faked.errors == []
