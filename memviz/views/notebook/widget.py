"""The ipywidgets widget that draws a dashboard, or one panel of it."""

from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import traitlets

from memviz.model.faults import report_fault
from memviz.views.scripts import script, styles
from memviz.views.state.dashboard import PARTS
from memviz.views.state.part import Part

# The parts that each panel needs, by how their names begin.
PANELS = {
    "dashboard": PARTS,
    "devices": ("run",),
    "findings": ("run", "findings", "pool", "now"),
    "timeline": ("run", "pool", "moments"),
    "layers": ("run", "pool", "now", "moments"),
    "sites": ("run", "pool", "now", "moments"),
    "segments": ("run", "pool", "now", "map", "moments"),
    "inspector": ("run", "pool", "now", "map", "moments"),
    "buckets": ("run", "pool", "moments"),
    "heads": ("run", "heads"),
    "whatif": ("run", "pool"),
}

_WithParts: Any = type(
    "_WithParts",
    (anywidget.AnyWidget,),
    {name: traitlets.Any().tag(sync=True) for name in PARTS},
)


class Dashboard(_WithParts):  # type: ignore[misc]
    """Widgets with one `dashboard_id` share their pool, moment and zoom in the browser."""

    _esm = script("widget.js")
    _css = styles()

    panel = traitlets.Unicode().tag(sync=True)
    dashboard_id = traitlets.Unicode().tag(sync=True)
    answers = traitlets.Dict().tag(sync=True)
    own_id = traitlets.Unicode().tag(sync=True)
    still: Any = traitlets.List().tag(sync=True)

    def __init__(
        self,
        panel: str,
        dashboard_id: str,
        parts: Mapping[str, Part],
        answer: Callable[[dict[str, Any]], Part],
        on_shown: Callable[[], None],
    ) -> None:
        self._names = [name for name in PARTS if name.startswith(PANELS[panel])]
        self._answer, self._on_shown = answer, on_shown
        self._views: set[str] | None = None
        super().__init__(
            panel=panel, dashboard_id=dashboard_id, **{n: parts.get(n) for n in self._names}
        )
        self.own_id, self._is_retired = self.model_id, False
        self.on_msg(self._receive)

    def retire(self) -> None:
        """Closes it, once no cell shows it any more."""
        self._is_retired = True
        if not self._views:
            self.close()
            self.layout.close()

    @property
    def is_on_a_page(self) -> bool:
        """True until it is closed, or a browser says that its last view is gone."""
        return self.comm is not None and self._views != set()

    def show_parts(self, parts: Mapping[str, Part]) -> None:
        """Sends those that are new, in one message."""
        with self.hold_sync():
            for name in self._names:
                if getattr(self, name) is not (part := parts.get(name)):
                    setattr(self, name, part)

    def _receive(self, widget: object, message: dict[str, Any], buffers: object) -> None:
        if "shown" in message:
            views = self._views or set()
            self._views = (
                views | {message["view"]} if message["shown"] else views - {message["view"]}
            )
            if message["shown"]:
                self._on_shown()
            elif self._is_retired:
                self.retire()
            return
        try:
            answer = self._answer(message)
        except Exception as error:
            report_fault("answering the dashboard", error)
            answer = {"missing": f"memviz could not work this out: {error!r}"}
        self.answers = {"key": message["key"], "serial": message["serial"], "answer": answer}

    def __repr__(self) -> str:
        return f"memviz's live {self.panel}, which needs a running kernel"


class Runs(anywidget.AnyWidget):
    """A page of several runs. It has all that it shows, so it asks its kernel nothing."""

    _esm = script("runs_widget.js")
    _css = styles()

    page = traitlets.Dict().tag(sync=True)
