import numpy as np
import pytest

import memviz
from memviz.model import faults
from memviz.views.notebook.widget import Dashboard
from memviz.views.state.dashboard import DashboardState
from tests.support.tools import figures, wait_for


def allocations_shown(widget):
    pools = (getattr(widget, f"pool_{slot}") for slot in widget.run["slots"])
    return next(pool["allocations"] for pool in pools if pool and pool["name"] == "numpy")


@pytest.mark.parametrize(
    ("owner", "method"), [(DashboardState, "update"), (Dashboard, "show_parts")]
)
def test_an_error_in_a_view_is_logged_once_and_the_job_and_the_view_go_on(
    owner, method, monkeypatch, caplog
):
    def broken(*_, **__):
        calls.append(np.empty(1000, "uint8"))
        raise ZeroDivisionError

    monkeypatch.setattr(faults, "_reported", set())
    monkeypatch.setattr(Dashboard, "is_on_a_page", True)
    watch, calls = memviz.watch("numpy"), []
    kept = [np.empty(1000, "uint8")]
    widget = watch.widget()
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, broken)
        wait_for(lambda: len(calls) >= 3 or kept.append(np.empty(1000, "uint8")))
    kept.append(np.empty(1000, "uint8"))
    wait_for(lambda: allocations_shown(widget) == len(kept) + len(calls))
    monkeypatch.setattr(owner, method, broken)
    watch.stop()
    assert figures(watch, "numpy").in_use_bytes >= 1000 * len(kept)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
    widget.close()
