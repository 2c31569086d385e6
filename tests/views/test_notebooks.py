"""The example notebooks run, and their outputs bear out what their text says."""

import re

import pytest

from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

FOLDER = ROOT / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"

each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def outputs_of(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def cell_with(notebook, code):
    return next(cell for cell in notebook.cells if cell.cell_type == "code" and code in cell.source)


def shown_by(notebook, code):
    """The text from the first cell that has this code, with single spaces between its words."""
    outputs = cell_with(notebook, code).outputs
    texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs]
    return " ".join(" ".join(texts).split())


def site_of(notebook, code):
    cell = cell_with(notebook, code)
    line = cell.source.partition(code)[0].count("\n") + 1
    return f"Cell [{cell.execution_count}], line {line}"


def has_picture(notebook, code):
    return any("image/png" in o.get("data", {}) for o in cell_with(notebook, code).outputs)


def tour(notebook):
    summary = shown_by(notebook, "watch.summary()")
    assert f"{site_of(notebook, 'spectra.append')} frames" in summary
    assert "weights" in summary
    # 2**21 floats for a while, and half as many kept.
    assert "(+12.0 MiB) +4.0 MiB" in shown_by(notebook, "%%memviz")
    assert "memviz: arena on" in shown_by(notebook, "ArenaPool(")
    assert has_picture(notebook, "ArenaPool(")
    assert re.search(r'memviz_in_use_bytes\{[^}]*"frames"', shown_by(notebook, "serve_metrics"))


def pools(notebook):
    finding = shown_by(notebook, "finding.message")
    assert "keep changing size" in finding
    assert 'rounding="round"' in finding
    assert shown_by(notebook, "what_if(").startswith("Predicted for exact")
    pattern = r"(\w+) peak reserved ([\d.]+) MiB, hit rate (\d+)%"
    rows = re.findall(pattern, shown_by(notebook, "hit rate"))
    peak_mib = {name: float(peak) for name, peak, _ in rows}
    hit_percent = {name: int(hits) for name, _, hits in rows}
    for name in ("rounded", "arena"):
        assert peak_mib["direct"] < peak_mib[name] < peak_mib["exact"] / 10
        assert hit_percent[name] > 90
    assert hit_percent["exact"] == hit_percent["direct"] == 0
    assert has_picture(notebook, '"buckets"')


def synced_memory(notebook):
    heads = re.findall(r"\(\) (\w+)", shown_by(notebook, "buffer.head"))
    assert heads == ["HEAD_AT_CPU", "SYNCED", "HEAD_AT_GPU", "SYNCED"]
    finding = shown_by(notebook, "finding.message")
    assert f"call cpu_data() at {site_of(notebook, 'before.mutable_cpu_data')}" in finding
    assert site_of(notebook, "before.mutable_gpu_data") in finding
    # The first of the twelve steps zeroes the device copy, and uploads nothing.
    assert shown_by(notebook, "Same log") == (
        "Same log: True before: 12 copies to the host, 11 to the device "
        "after: 12 copies to the host, 0 to the device"
    )
    assert has_picture(notebook, '"heads"')


def leak(notebook):
    # Each of 30 steps keeps 2,048 × 256 floats.
    scores = site_of(notebook, "scores = ")
    assert f"{scores} keeps growing, by 2.0 MiB a step" in shown_by(notebook, "finding.message")
    assert re.search(r"samples\[\d+\] 2.0 MiB a view", shown_by(notebook, ".holders("))
    assert shown_by(notebook, "Leaks found") == "Leaks found: 0"
    assert re.search(rf"{re.escape(scores)} \w+ 60.0 MiB 0 B", shown_by(notebook, ".diff("))
    assert has_picture(notebook, '"timeline"')


def out_of_memory(notebook):
    finding = shown_by(notebook, "finding.message")
    assert "512.0 MiB failed at train.py:47 because the pool was fragmented" in finding
    assert "22.0 MiB in use" in finding
    assert "Stranded by: train.py:44" in finding
    assert "pytorch (recorded) no" in shown_by(notebook, "what_if(")
    # PyTorch's own counter, in oomfrag_expandable.json, has that peak.
    assert shown_by(notebook, "Measured peak") == (
        "Setting: pytorch:expandable_segments:True Predicted peak reserved: 1,420 MiB "
        "Measured peak reserved: 1,420 MiB Findings in the rerun: 0"
    )
    assert has_picture(notebook, '"segments"')
    assert has_picture(notebook, '"timeline"')


def layers(notebook):
    place = "in the forward pass of model.layers.6.mlp.act_fn (train.py:19, step 5)"
    assert place in shown_by(notebook, ".message")
    assert has_picture(notebook, 'by="role"')
    assert "model.layers.*.mlp 1.8 GiB 55% 8 layers" in shown_by(notebook, "run.breakdown(")
    assert shown_by(notebook, "last_step").startswith("layer mlp ")


STORIES = {
    "layers": layers,
    "tour": tour,
    "pools": pools,
    "synced-memory": synced_memory,
    "leak": leak,
    "out-of-memory": out_of_memory,
}


@each_notebook
def test_a_notebook_runs_and_shows_what_its_text_promises(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook, files = nbformat.read(path, 4), set(FOLDER.iterdir())
    nbclient.execute(notebook, cwd=str(FOLDER), timeout=60)
    outputs = outputs_of(notebook.cells)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert any(WIDGET in output.get("data", {}) for output in outputs)
    assert set(FOLDER.iterdir()) == files
    STORIES[path.stem](notebook)


@each_notebook
def test_a_notebook_is_saved_without_outputs(path):
    notebook = nbformat.read(path, 4)
    assert not outputs_of(notebook.cells)
    assert not any(cell.get("execution_count") for cell in notebook.cells)
    assert list(notebook.metadata) == ["kernelspec"]


def test_the_tour_links_to_every_other_notebook():
    tour_text = (FOLDER / "tour.ipynb").read_text()
    assert [name for name in STORIES if f"({name}.ipynb)" not in tour_text] == ["tour"]
