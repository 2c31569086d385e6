"""Shows a run in a notebook: live, and as a picture that is saved with it."""

import base64
from typing import TYPE_CHECKING, Any

from memviz.analysis.summary import Summary, told
from memviz.capture.own_arrays import own_arrays
from memviz.model.faults import report_fault
from memviz.model.tables import Tabular, untypeset
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.part import Part

if TYPE_CHECKING:
    from memviz.views.notebook.live import LiveView
    from memviz.views.notebook.widget import Dashboard


def show_live(view: "LiveView", shell: Any) -> None:
    """The picture and text that the notebook saves are separate outputs, so that renewing them
    leaves the widget alone. In JupyterLab, the widget's styles hide them while it is there."""
    widget = view.new_widget("dashboard", shell, may_sketch=True)
    _display(widget)
    view.bring_up_to_date()
    handles = [
        _display(output["data"], raw=True, metadata=output["metadata"], display_id=True)
        for output in _still(view.dashboard)
    ]
    if not view.dashboard.is_final:
        after_each_cell(view, widget, shell, handles)


def after_each_cell(
    view: "LiveView", widget: "Dashboard", shell: Any, handles: list[Any] | None = None
) -> None:
    """Also updates the widget after each cell, since some front ends miss a thread's messages."""
    drawn = _pictured(view.dashboard)

    def refresh(result: object = None) -> None:
        nonlocal drawn
        try:
            if widget.is_on_a_page:
                view.bring_up_to_date()
                if handles and drawn != (drawn := _pictured(view.dashboard)):
                    # A page that has been reloaded knows no handle, but the widget can save these.
                    widget.still = outputs = _still(view.dashboard)
                    for handle, output in zip(handles, outputs, strict=True):
                        handle.update(output["data"], raw=True, metadata=output["metadata"])
        except Exception as error:
            report_fault("updating the live view", error)
        if widget.comm is None or (view.dashboard.is_final and widget.is_on_a_page):
            shell.events.unregister("post_run_cell", refresh)

    shell.events.register("post_run_cell", refresh)


def show_still(dashboard: DashboardState, summary: Summary) -> None:
    with own_arrays():
        from memviz.views.figures.overview import overview

        png = base64.b64encode(overview(dashboard)._repr_png_()).decode()
    picture = {"image/png": png, "text/plain": "memviz's picture of the run"}
    _display(picture, raw=True, metadata={"image/png": {"width": 900}})
    if findings := told(summary.findings):
        text, page = findings[0].text(), untypeset(findings[0].html())
        _display({"text/plain": text, "text/html": page}, raw=True)


def show_runs(page: Part, tables: Tabular) -> None:
    """Where the widget can't be drawn, as on GitHub, the tables are."""
    from memviz.views.notebook.widget import Runs

    data, metadata = Runs(page=page)._repr_mimebundle_() or ({}, {})
    data |= {"text/plain": repr(tables), "text/html": tables._repr_html_()}
    _display(data, raw=True, metadata=metadata)


def _pictured(dashboard: DashboardState) -> list[object]:
    """What the still shows. Parts that have not changed are the same objects, so compare fast."""
    parts = sorted(dashboard.all_parts().items())
    return [part for name, part in parts if name.startswith(("pool", "findings"))]


def _still(dashboard: DashboardState) -> list[Part]:
    with own_arrays():
        from memviz.views.notebook.still import still_of

        return still_of(dashboard)


def _display(thing: object, **options: Any) -> Any:
    from IPython.display import display

    return display(thing, **options)  # type: ignore[no-untyped-call]
