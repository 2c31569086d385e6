"""A report, opened from its file in a real Chromium with the network off."""

from tests.support.dashboard import STORY, check_the_story, expect, open_tab, shows
from tests.support.runs import DATA, MEMVIZ, call, script


def test_a_report_of_a_recording_has_every_panel(opened, tmp_path):
    job = script(tmp_path, f"{STORY}kept = tell()\nwatch.save('run.memviz')")
    assert call([MEMVIZ[0], job], tmp_path).returncode == 0
    done = call([*MEMVIZ, "report", "run.memviz", "-o", "run.html"], tmp_path)
    assert done.returncode == 0, done.stderr
    view = opened(tmp_path / "run.html")
    check_the_story(view)
    open_tab(view, "What if")
    shows(view, ".mv-whatif tr", "MiB")
    view.locator(".mv-theme").click()
    expect(view).to_have_attribute("data-theme", "dark")


def test_a_real_snapshot_opens_at_its_failure(opened, tmp_path):
    call([*MEMVIZ, "report", DATA / "pytorch/oomfrag.pickle.gz", "-o", "out.html"], tmp_path)
    view = opened(tmp_path / "out.html")
    shows(view, ".mv-holders", "22.0 MiB in use at the failure")
    open_tab(view, "Segments")
    shows(view, ".mv-segments .mv-notes", "1.4 GiB is stranded")
    open_tab(view, "What if")
    shows(view, ".mv-advice pre", "expandable_segments:True")
    shows(view, ".mv-whatif .mv-notes", "a fit can reserve a little more")


def test_the_demo_writes_one(opened, tmp_path):
    call([*MEMVIZ, "demo", "--report", "demo.html"], tmp_path)
    shows(opened(tmp_path / "demo.html"), ".mv-pool", "frames")


def test_a_report_never_takes_the_place_of_its_recording(tmp_path):
    data = (DATA / "recordings/v2-libraries.memviz").read_bytes()
    (tmp_path / "run.memviz").write_bytes(data)
    done = call([*MEMVIZ, "report", "run.memviz", "-o", "run.memviz"], tmp_path)
    assert done.returncode == 2
    assert "run.memviz" in done.stderr
    assert (tmp_path / "run.memviz").read_bytes() == data


def test_a_report_replaces_only_html(tmp_path):
    (tmp_path / "train.py").write_text("mine")
    command = [*MEMVIZ, "report", DATA / "pytorch" / "oomfrag.pickle.gz", "-o"]
    assert [call([*command, name], tmp_path).returncode for name in ("r", "r", "train.py")] == [
        0,
        0,
        2,
    ]
    assert (tmp_path / "train.py").read_text() == "mine"


def test_a_model_opens_by_role_with_its_tree_of_layers(opened, tmp_path):
    call([*MEMVIZ, "report", DATA / "recordings/v4-layers.memviz", "-o", "out.html"], tmp_path)
    view = opened(tmp_path / "out.html")
    shows(view, ".mv-holders", "in use at the failure")
    shows(view, ".mv-holder", "activations2.1 GiB")
    shows(view, ".mv-layer", "LlamaMLP")
    assert view.locator(".mv-layer", has_text="down_proj").count() == 0
    view.locator(".mv-branch", has_text="mlp").click()
    shows(view, ".mv-layer", "down_proj")
    view.locator(".mv-layer .mv-link").first.click()
    expect(view.locator(".mv-repeat")).to_have_count(8)
    view.get_by_role("button", name="by layer").click()
    shows(view, ".mv-holder", "model.layers.*.mlp1.8 GiB")
    open_tab(view, "Lines")
    shows(view, ".mv-holder", "trainer.train()")
