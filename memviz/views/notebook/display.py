"""Shows a run in a notebook: live, and as a picture that is saved with it."""

import base64
from typing import TYPE_CHECKING, Any

from memviz.analysis.summary import Summary, told
from memviz.model.faults import report_fault
from memviz.model.tables import untypeset
from memviz.views.state.dashboard import DashboardState

if TYPE_CHECKING:
    from memviz.views.notebook.live import LiveView
    from memviz.views.notebook.widget import Dashboard


# The widget's styles know its picture by this width.
_HIDDEN, _SHOWN = ({"image/png": {"width": width}} for width in (901, 900))


def show_live(view: "LiveView", shell: Any) -> None:
    """The picture is an output of its own, so that renewing it leaves the widget alone. The
    widget's styles hide it in JupyterLab for as long as the widget is there."""
    widget = view.new_widget("dashboard", shell, may_sketch=True)
    _display(widget)
    view.bring_up_to_date()
    handle = _display(_picture(view.dashboard), raw=True, metadata=_HIDDEN, display_id=True)
    if not view.dashboard.is_final:
        after_each_cell(view, widget, shell, handle)


def after_each_cell(view: "LiveView", widget: "Dashboard", shell: Any, handle: Any = None) -> None:
    """Some front ends miss what a background thread sends, but none what a cell does."""
    drawn = _pictured(view.dashboard)

    def refresh(result: object = None) -> None:
        nonlocal drawn
        try:
            if widget.comm is not None:
                view.bring_up_to_date()
                if handle is not None and drawn != (drawn := _pictured(view.dashboard)):
                    handle.update(_picture(view.dashboard), raw=True, metadata=_HIDDEN)
        except Exception as error:
            report_fault("updating the live view", error)
        if widget.comm is None or view.dashboard.is_final:
            shell.events.unregister("post_run_cell", refresh)

    shell.events.register("post_run_cell", refresh)


def show_still(dashboard: DashboardState, summary: Summary) -> None:
    _display(_picture(dashboard), raw=True, metadata=_SHOWN)
    if findings := told(summary.findings):
        text, page = findings[0].text(), untypeset(findings[0].html())
        _display({"text/plain": text, "text/html": page}, raw=True)


def _pictured(dashboard: DashboardState) -> list[object]:
    """What the picture shows. Parts that have not changed are the same objects, so compare fast."""
    return [
        part
        for name, part in sorted(dashboard.all_parts().items())
        if name not in ("run", "findings", "moments")
    ]


def _picture(dashboard: DashboardState) -> dict[str, object]:
    from memviz.capture.own_arrays import own_arrays

    with own_arrays():
        from memviz.views.figures.overview import overview

        png = overview(dashboard)._repr_png_()
    return {
        "image/png": base64.b64encode(png).decode(),
        "text/plain": "memviz's picture of the run",
    }


def _display(thing: object, **options: Any) -> Any:
    from IPython.display import display

    return display(thing, **options)  # type: ignore[no-untyped-call]
