"""In real JupyterLab, the dashboard shows nothing as live that is not."""

import json

import pytest

from tests.support.dashboard import expect, open_tab, point_at, shows
from tests.support.jupyter import command, is_busy, run_cell, running_lab, wait_until_idle
from tests.support.tools import wait_for

pytestmark = pytest.mark.slow

SHOW = "import memviz, time, numpy as np\nwatch = memviz.watch('numpy')\nwatch.show()"
LEAK = """kept = []
for step in range(40):
    kept.append(np.empty((6, 2**20), "u1"))
    time.sleep(0.01)"""
SESSION = "jupyterapp.shell.currentWidget.sessionContext"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
    # JupyterLab logs a saved widget that has no kernel.
    assert [error for error in lab.errors if "widget model not found" not in error] == []


def run_cells(page, *indices):
    for index in indices:
        run_cell(page, index)
        prompt = page.locator(".jp-InputPrompt").nth(index)
        expect(prompt).to_contain_text("]")
        expect(prompt).not_to_have_text(["[ ]:"])
        expect(prompt).not_to_contain_text("*", timeout=60_000)


@pytest.mark.parametrize("ending", ["restart", "crash"])
def test_it_says_that_its_kernel_is_gone(lab, ending):
    page = lab.open(SHOW, "x = np.empty(250 * 2**20, 'u1')", "import os\nos._exit(1)")
    run_cells(page, 0, 1)
    shows(page, ".mv-total", "250.0 MiB in use now")
    if ending == "restart":
        page.evaluate(f"() => {SESSION}.restartKernel()")
    else:
        run_cell(page, 2)
        page.locator(".jp-Dialog button").click()
    shows(page, ".mv-status", "The kernel is gone. These are its last figures")
    shows(page, ".mv-total", "250.0 MiB in use when last seen")
    open_tab(page, "What if")
    shows(page, ".mv-whatif", "needs the kernel")


def test_what_is_saved_after_a_reload_is_the_latest_and_a_leak_leads_to_its_variable(lab):
    page = lab.open(SHOW, "first = np.empty(10 * 2**20, 'u1')", LEAK)
    file = lab.folder / page.evaluate("() => jupyterapp.shell.currentWidget.context.path")

    def save(words):
        command(page, "docmanager:save")
        wait_for(lambda: words in file.read_text(), 30)

    run_cells(page, 0, 1)
    save("10.0 MiB in use")
    page.reload()
    wait_until_idle(page)
    shows(page, ".mv-total", "10.0 MiB in use now")
    run_cells(page, 2)
    shows(page, ".mv-total", "250.0 MiB in use now")

    page.locator(".mv-finding", has_text="keeps growing").click()
    page.locator(".mv-search").click()
    shows(page, ".mv-keeper", "40 arrays such as uint8[6, 1048576], 240.0 MiB")
    shows(page, ".mv-keeper", "kept.clear()")
    shows(page, ".mv-stack code", "kept.append(")

    save("250.0 MiB in use")
    assert "widgets" not in json.loads(file.read_text())["metadata"]
    page.evaluate(f"() => {SESSION}.shutdown()")
    page.reload()
    for words in ("250.0 MiB in use", "keeps growing", "as of 20"):
        shows(page, ".mv-still", words)
    wait_until_idle(page)
    expect(page.get_by_text("model not found")).to_be_hidden()


def test_a_cell_that_runs_again_or_has_a_twin_or_is_edited_is_named_as_it_is_now(lab):
    twin = "kept.append(np.empty(2**20, 'u1'))"
    pool = 'pool = memviz.BucketPool(name="frames")\nblock = pool.allocate(size := size // 2)'
    page = lab.open(f"kept, size = [], 2**25\n{SHOW}", pool, twin, twin)
    run_cells(page, 0, 1, 1, 1)
    shows(page, ".mv-total", "4.0 MiB in use now")
    run_cells(page, 2, 3)
    assert sorted(page.locator(".mv-pool b").all_inner_texts()) == ["frames", "numpy"]
    page.locator(".mv-pool", has_text="numpy").click()
    for cell in (5, 6):
        shows(page, ".mv-site", f"Cell [{cell}], line 1")
    page.evaluate(
        "() => jupyterapp.shell.currentWidget.model.cells.get(2).sharedModel.setSource('pass')"
    )
    run_cells(page, 2)
    shows(page, ".mv-site", "Cell [7] (earlier run [5]), line 1")


def test_lines_agree_with_the_legend_among_100_000_arrays(lab, tmp_path):
    page = lab.open(f"""{SHOW}
import os
def work_until(name):
    while not os.path.exists({str(tmp_path)!r} + name):
        np.empty(9), time.sleep(0.001)
small = [np.empty(128) for _ in range(100_000)]
work_until("/grow")
large = np.empty(2**28, "u1")
work_until("/end")
""")
    run_cell(page, 0)
    shows(page, ".mv-holder", "97.7 MiB")
    (tmp_path / "grow").touch()
    shows(page, ".mv-holder", "256.0 MiB")
    assert "large = " in page.locator(".mv-site").first.inner_text()
    assert is_busy(page)
    (tmp_path / "end").touch()


def test_a_copy_of_a_widget_outlives_a_rerun_and_a_new_theme_keeps_its_width(lab):
    page = lab.open(
        "import memviz, numpy as np\nwatch = memviz.watch('numpy')\nx = np.empty(2**20)",
        "timeline = watch.widget('timeline')",
        "timeline",
        "y = np.empty(2**20)",
        "watch.diff(watch)",
    )
    run_cells(page, 0, 1, 2)
    shows(page, ".mv-total", "8.0 MiB")
    run_cells(page, 1, 3)
    shows(page, ".mv-total", "16.0 MiB")
    chart = page.locator("[data-probe=timeline]")
    width = chart.get_attribute("width")
    for theme in ("Dark", "Light"):
        command(page, "apputils:change-theme", {"theme": f"JupyterLab {theme}"})
        expect(page.locator(".memviz")).to_have_attribute("data-theme", theme.lower(), timeout=30e3)
        expect(chart).to_have_attribute("width", width)
    run_cells(page, 4)
    shows(page, ".mv-runs", "No site has changed")
    point_at(page.locator(".mv-chosen [data-probe=timeline]"), 100, 10)


@pytest.mark.parametrize("library", ["cupy", "pytorch"])
def test_a_gpus_block_leads_to_its_variable_while_it_is_live(faked_driver, tmp_path, lab, library):
    begin = {
        "pytorch": "import torch\ndef empty(n): return torch.empty(n, device='cuda')",
        "cupy": """import pytest
from tests.support import fake_cuda
fake_cuda.patch_python_api(fake_cuda.install(), pytest.MonkeyPatch())
import cupy
def empty(n): return cupy.empty(n, 'f4')""",
    }
    with lab.another(tmp_path, **faked_driver if library == "pytorch" else {}) as faked:
        page = faked.open(
            f"{begin[library]}\nimport memviz\nmemviz.watch({library!r})",
            "weights, cache = empty(2**24), {'keys': empty(2**24)}",
        )
        run_cells(page, 0, 1)
        shows(page, ".mv-total", "128.0 MiB in use now")
        open_tab(page, "Segments")
        names = set()
        for x in (20, 700):
            page.mouse.click(*point_at(page.locator("[data-probe=segments]"), x, 10 + x // 20))
            shows(page, ".mv-stack", "Cell [2], line 1")
            page.get_by_role("button", name="Find the variables").click()
            shows(page, ".mv-keeper", "float32[16777216], 64.0 MiB")
            names |= set(page.locator(".mv-keeper td:first-child").all_inner_texts())
            assert len(names) == 1 + (x > 20)
        assert names == {"weights", "cache['keys']"}
    assert faked.errors == []
