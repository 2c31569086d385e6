"""The magics, and what a saved notebook holds, in a real kernel."""

import base64
import os
import re

import pytest

from tests.support.runs import DATA
from tests.support.tools import ROOT

WIDGET = "application/vnd.jupyter.widget-view+json"
BEGIN = "%load_ext memviz\nimport memviz, numpy as np"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    def outputs_of(*cells):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbclient.execute(notebook, timeout=120, allow_errors=True)
        return [cell.outputs for cell in notebook.cells]

    return outputs_of


def text_of(outputs):
    texts = (o.get("text") or o.get("data", {}).get("text/plain") or o.evalue for o in outputs)
    return re.sub(" +", " ", "\n".join(texts))


def pictures_in(outputs):
    return [base64.b64decode(o.data["image/png"]) for o in outputs if "image/png" in o.data]


def test_a_cell_is_measured_from_where_it_began(execute):
    *_, first, second, failed, empty, after = execute(
        f"{BEGIN}\nwatch = memviz.watch('numpy')\nnp.empty(2**26, 'u1');",
        "%%memviz\nkept = np.empty(2**20, 'u1')\nlen(np.empty(2**23, 'u1'))",
        "%%memviz\ndel kept",
        "%%memviz\nheld = np.empty(2**21, 'u1')\n1 / 0",
        "%%memviz\npass",
        "print(watch.summary().pools[0].peak_in_use_bytes, len(held))",
    )
    assert text_of(first).startswith(f"{2**23}\n")
    assert "numpy host 9.0 MiB (+9.0 MiB) +1.0 MiB" in text_of(first)
    assert "Cell [2], line 3 numpy +8.0 MiB 0 B len(np.empty(2**23, 'u1'))" in text_of(first)
    assert "Cell [2], line 2 numpy +1.0 MiB +1.0 MiB" in text_of(first)
    assert "numpy host 1.0 MiB (0 B) -1.0 MiB" in text_of(second)
    assert "+2.0 MiB" in text_of(failed)
    assert failed[-1].ename == "ZeroDivisionError"
    assert "allocated and freed nothing" in text_of(empty)
    assert text_of(after) == f"{2**26} {2**21}\n"


def test_a_cell_magic_alone_leaves_no_watch_running(execute):
    _, measured, after, misused = execute(
        BEGIN,
        "%%memviz numpy\nx = np.empty(2**20, 'u1')",
        "print(memviz.api.watch._active)",
        "%memviz tensorflow",
    )
    assert "+1.0 MiB" in text_of(measured)
    assert text_of(after) == "None\n"
    assert "The libraries are" in text_of(misused)


def test_a_measured_cell_behaves_as_a_plain_one(execute):
    _, quiet, awaiting, failed, replaced = execute(
        BEGIN,
        "%%memviz\n'é' + 'shown'; # not",
        "%%memviz numpy\nimport asyncio\nx = await asyncio.sleep(0, np.empty(2**20, 'u1'))\nlen(x)",
        "%%memviz\n1 / 0",
        "%%memviz\nmemviz.watch();",
    )
    assert "shown" not in text_of(quiet)
    assert text_of(awaiting).startswith(f"{2**20}\n")
    assert "Cell [3], line 3 numpy +1.0 MiB" in text_of(awaiting)
    assert "magics.py" not in "".join(failed[-1].traceback)
    assert "this cell, in" in text_of(replaced)


def test_the_footer_is_one_line_after_each_cell_that_allocates(execute):
    _, used, idle, _, off = execute(
        f"{BEGIN}\nmemviz.watch('numpy')\n%memviz footer\n%memviz footer",
        "x = np.empty(2**20, 'u1')",
        "pass",
        "%memviz footer off",
        "y = np.empty(2**20, 'u1')",
    )
    assert text_of(used) == (
        "memviz: numpy on host peak 1.0 MiB (+1.0 MiB), net +1.0 MiB, most from Cell [2], line 1\n"
    )
    assert idle == off == []


def test_a_saved_notebook_has_a_picture_of_the_latest_cell(execute):
    _, shown, _, still, counted = execute(
        BEGIN,
        "%memviz numpy",
        "x = np.empty(2**24, 'u1')",
        "memviz.api.watch._active.show(live=False)",
        "print(memviz.api.watch._active.summary().pools[0].allocations)",
    )
    assert [WIDGET in output.data for output in shown] == [True, False, False]
    assert not any(WIDGET in output.data for output in still)

    def height(png):
        assert png.startswith(b"\x89PNG")
        return int.from_bytes(png[20:24])

    # The picture of a run with no pool is one line high.
    assert min(height(*pictures_in(shown[:2])), height(*pictures_in(still))) > 200
    assert "numpy on host: 16.0 MiB in use" in text_of(shown[2:])
    assert text_of(counted) == "1\n"


def test_the_dashboards_own_picture_is_not_counted_if_it_is_what_imports_numpy(execute):
    *_, counted = execute(
        "%load_ext memviz\nimport sys\nassert 'numpy' not in sys.modules\n%memviz numpy",
        "import numpy as np\nkept = np.empty(9)",
        "from memviz.api.watch import running\nprint(running().summary().pools[0].allocations)",
    )
    assert text_of(counted) == "1\n"


def test_a_cells_peak_is_exact_below_the_watchs_own_and_past_its_history(execute):
    _, measured = execute(
        f"{BEGIN}\nwatch = memviz.watch('numpy')\nnp.empty(2**28, 'u1');",
        "%%memviz\nnp.empty(100 * 2**20, 'u1')\nfor _ in range(700_000):\n    np.empty(20)",
    )
    assert "Cell [2], line 2 numpy +100.0 MiB" in text_of(measured)


def test_a_line_magic_is_shown_as_it_was_typed(execute):
    *_, told = execute(
        f"{BEGIN}\n%memviz numpy",
        "%time x = np.empty(2**20, 'u1')",
        "print(memviz.current().summary().sites[0].code)",
    )
    assert text_of(told) == "%time x = np.empty(2**20, 'u1')\n"


def test_progress_is_one_output_that_is_updated_and_then_emptied(execute):
    (during,), after = execute(
        "from memviz.model import progress\nprogress.ON_SCREEN_SECONDS = (0, 0)\n"
        "list(progress.Progress().over('abcd', 'counting'));",
        f"import memviz\nmemviz.open({str(DATA / 'pytorch/leak.pickle.gz')!r});",
    )
    assert during.data == {"text/plain": "memviz: counting, 75%"}
    assert [output.get("data") for output in after] == [{"text/plain": ""}]
