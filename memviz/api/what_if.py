"""What `what_if()` returns: a prediction that can draw itself."""

from typing import TYPE_CHECKING, cast

from memviz.capture.own_arrays import own_arrays
from memviz.model.tables import untypeset
from memviz.whatif.result import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from memviz.views.figures.style import NotebookFigure


class WhatIf(Prediction):
    """Predictions from replays. It prints as a ranked table, and has `to_dict()` and `plot()`."""

    def plot(self, ax: "Axes | None" = None, *, device: str | None = None) -> "Figure":
        """Each candidate's peak beside the peak requested. Without `ax`, calls and flushes too."""
        if not self.baselines:
            raise ValueError("There is nothing to draw: the run failed before a whole step.")
        found = [baseline for baseline in self.baselines if device in (None, baseline.device)]
        if not found:
            known = ", ".join(baseline.device for baseline in self.baselines)
            raise ValueError(f"There is no replay on {device!r}, only on {known}.")
        with own_arrays():
            from memviz.views.figures.whatif import plot

            return plot(self.pool, [(baseline, self._on(baseline)) for baseline in found], ax)

    def _repr_html_(self) -> str:
        if not self._rankings():
            return super()._repr_html_()
        figure = cast("NotebookFigure", self.plot())
        rankings, closing = (
            "".join(table.html() for table in part) for part in (self._rankings(), self._closing())
        )
        return untypeset(rankings + figure.as_html("bars") + closing)
