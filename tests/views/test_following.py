"""From a symptom to its cause, in reports that are open in a real Chromium."""

import itertools
import re

import pytest

import memviz
from tests.support.dashboard import expect, open_tab, point_at, shows
from tests.support.runs import DATA, MEMVIZ, call, script

pytestmark = pytest.mark.slow

LEAKING = """
import time, numpy as np
class Cache:
    frames = None
def load():
    return np.empty((512, 256), "float32")
def main():
    cache = Cache()
    cache.frames = []
    for step in range(200):
        cache.frames.append(load())
        time.sleep(0.01)
main()
"""


def test_a_leak_in_main_leads_to_its_variable_after_the_job_has_gone(opened, tmp_path):
    job = script(tmp_path, LEAKING)
    done = call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", job], tmp_path)
    told = " ".join(done.stderr.split())
    assert re.search(
        r"Kept by main\(\): cache.frames \(\d+ arrays such as float32\[512, 256\]", told
    )
    assert "holders()" not in told
    memviz.open(tmp_path / "run.memviz").report(tmp_path / "run.html")
    view = opened(tmp_path / "run.html")
    view.locator(".mv-finding").click()
    shows(view, ".mv-keeper", "cache.frames.clear()")
    shows(view, ".mv-inspector dl", "100.0 MiB")
    code = view.locator(".mv-stack code").all_inner_texts()
    assert code == [
        "main()",
        "cache.frames.append(load())",
        'return np.empty((512, 256), "float32")',
    ]


def test_a_block_leads_to_its_stack_and_every_panel_follows(opened, tmp_path):
    memviz.open(DATA / "sizes/trainer_2.memviz").report(tmp_path / "run.html")
    view = opened(tmp_path / "run.html")
    view.locator(".mv-layer", has_text="lm_head").click()
    shows(view, ".mv-inspector dl", "lm_head")
    view.get_by_role("button", name="Show its blocks").click()
    assert view.locator(".mv-picked path").count() > 0
    view.locator(".mv-close").click()

    chart = view.locator("[data-probe=segments]")
    for _ in range(50):
        chart.press("ArrowRight")
        if "in use" in view.locator(".mv-tip").inner_text():
            break
    chart.press("Enter")
    for fact in ("requested", "age", "stream", "role", "address"):
        shows(view, ".mv-inspector dt", fact)
    expect(view.locator(".mv-picked path")).to_have_count(1)
    folded = view.locator(".mv-stack li").count()
    view.locator(".mv-stack button", has_text="library frames").last.click()
    assert view.locator(".mv-stack li").count() > folded + 1
    open_tab(view, "Lines")
    expect(view.locator(".mv-site[aria-current=true]")).to_have_count(1)


def test_the_map_of_cuda_graphs_has_its_findings_figures(opened, tmp_path):
    run = memviz.open(DATA / "jobs/cuda_graphs.memviz")
    run.report(tmp_path / "run.html")
    view = opened(tmp_path / "run.html")
    view.locator(".mv-finding").first.click()
    shows(view, ".mv-inspector", "The call stack of the request that failed")
    open_tab(view, "Segments")
    releasable = re.search(r"([\d.]+ \w+) releasable", run.summary().findings[0].message)[1]
    shows(view, ".mv-segments .mv-notes", f"and {releasable} is releasable")


def test_a_click_on_a_trough_is_that_moment_and_peak_comes_into_view(opened, tmp_path):
    job = """import time, memviz, numpy as np
watch = memviz.watch("numpy")
weights = np.empty(2**20, "u1")
for step in range(12):
    batch = np.empty((30 + step) * 2**20, "u1")
    time.sleep(0.02)
    del batch
    time.sleep(0.02)
watch.report("run.html")
"""
    assert call([MEMVIZ[0], script(tmp_path, job)], tmp_path).returncode == 0
    view = opened(tmp_path / "run.html")
    timeline, mouse = view.locator("[data-probe=timeline]"), view.page.mouse
    point_at(timeline, 150, 10)
    mouse.down()
    point_at(timeline, 350, 10)
    mouse.up()
    for x in range(100, 700, 15):
        spot = point_at(timeline, x, 10)
        if "in use\n1.0 MiB" in view.locator(".mv-tip").inner_text():
            break
    mouse.click(*spot)
    shows(view, ".mv-total", "1.0 MiB in use at ")
    cursor = float(timeline.locator(".mv-cursor").get_attribute("d")[1:].partition(",")[0])
    assert abs(cursor - x) < 3
    view.locator(".mv-to-peak").click()
    shows(view, ".mv-total", "42.0 MiB in use at the peak")
    expect(timeline.locator(".mv-cursor")).to_have_count(1)


def record_rank(path, extra_mebibytes):
    import numpy as np

    with memviz.watch("numpy") as watch:
        weights = np.empty(2**23, "u1")
        logits = np.empty(extra_mebibytes * 2**20, "u1")
        del weights, logits
    watch.save(path)


def test_a_page_of_64_ranks_is_small_and_leads_to_the_odd_ranks_line(opened, tmp_path):
    for rank in range(64):
        record_rank(tmp_path / f"run.rank{rank}.memviz", 40 if rank == 37 else 1)
    done = call([*MEMVIZ, "report", ".", "-o", "job.html"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "job.html").stat().st_size < 2**20
    page = opened(tmp_path / "job.html").page
    expect(page.locator(".mv-curve")).to_have_count(64)
    page.locator(".mv-choices button", has_text="12").click()
    shows(page, ".mv-chosen .mv-status", "run.rank12.memviz")
    page.get_by_text("In rank 37, numpy peaked").click()
    shows(page, ".mv-chosen .mv-status", "run.rank37.memviz")
    shows(page, ".mv-inspector header", "logits = np.empty(")
    shows(page, ".mv-inspector dl", "40.0 MiB")


def test_two_runs_are_one_page_whose_rows_lead_to_their_lines(opened, tmp_path):
    record_rank(tmp_path / "a.memviz", 1)
    record_rank(tmp_path / "b.memviz", 9)
    done = call([*MEMVIZ, "diff", "a.memviz", "b.memviz", "-o", "diff.html"], tmp_path)
    assert "+8.0 MiB" in done.stdout
    page = opened(tmp_path / "diff.html").page
    page.locator(".mv-runs tr", has_text="test_following.py").click()
    shows(page, ".mv-inspector dl", "9.0 MiB")
    page.get_by_role("button", name="before: a.memviz").click()
    shows(page, ".mv-chosen .mv-total", "9.0 MiB in use at the peak")


def test_a_report_takes_a_capacity_and_fits_a_phone(opened, tmp_path):
    run = DATA / "sizes/plain_llama.memviz"
    call([*MEMVIZ, "report", run, "--capacity", "2300MiB", "-o", "run.html"], tmp_path)
    view = opened(tmp_path / "run.html")
    view.page.set_viewport_size({"width": 360, "height": 740})
    view.locator(".mv-holder").first.click()
    for tab in ("Layers", "Lines", "Segments", "Buckets", "Head states", "What if"):
        open_tab(view, tab)
        view.page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    shows(view, ".mv-advice", "Checkpointing 3 layers of model.layers.*")


def test_the_curves_of_two_runs_skip_their_idle_start(opened, tmp_path):
    run = memviz.open(DATA / "jobs/lora_fragmented.memviz")  # it imports for 17 of its 20 s
    run.diff(run).report(tmp_path / "diff.html")
    chart = opened(tmp_path / "diff.html").first
    expect(chart.locator(".mv-break")).to_have_count(1)
    path = chart.locator(".mv-curve").first.get_attribute("d")
    steps = [(float(x), float(y)) for x, y in re.findall(r"H([\d.]+)V([\d.]+)", path)]
    floor = max(y for _, y in steps)
    assert next(x for x, y in steps if y < floor) < 200


def test_a_runs_curve_has_the_peak_whose_events_were_dropped():
    import numpy as np

    with memviz.watch("numpy", history_events=1000) as watch:
        np.empty(2**26, "u1")
        for _ in range(100_000):
            np.empty(8)
    curve = watch.diff(watch)._page()["runs"][0]["curve"]
    assert max(nbytes for _, nbytes in curve) == 2**26


def test_the_tables_fit_a_narrow_page(opened, tmp_path):
    memviz.open(DATA / "recordings/v4-layers.memviz").report(tmp_path / "run.html")
    view = opened(tmp_path / "run.html")
    for width, tab in [*itertools.product((800, 400), ("Layers", "Buckets")), (800, "What if")]:
        view.page.set_viewport_size({"width": width, "height": 740})
        open_tab(view, tab)
        table = view.locator("[role=tabpanel] table").first
        assert table.evaluate("t => t.offsetWidth <= t.parentNode.clientWidth"), (width, tab)
    view.page.set_viewport_size({"width": 400, "height": 740})
    names = view.locator(".mv-whatif td:first-child")
    assert names.evaluate_all("cells => cells.every((c) => c.scrollWidth <= c.clientWidth)")


def test_tab_and_enter_work_the_buttons(opened, tmp_path):
    record_rank(tmp_path / "a.memviz", 1)
    run = memviz.open(tmp_path / "a.memviz")
    run.diff(run).report(tmp_path / "diff.html")
    page = opened(tmp_path / "diff.html").page
    for buttons, chosen in ((".mv-tabs button", "selected"), (".mv-choices button", "pressed")):
        first, second = (page.locator(buttons).nth(n) for n in (0, 1))
        second.focus()
        page.keyboard.press("Enter")
        expect(second).to_have_attribute(f"aria-{chosen}", "true")
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        expect(first).to_have_attribute(f"aria-{chosen}", "true")
