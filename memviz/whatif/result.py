"""What `what_if()` returns."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memviz.capture.own_arrays import own_arrays
from memviz.model.tables import Prose, Table, Tabular, untypeset, with_lists
from memviz.whatif.figures import Advice, Baseline, Candidate
from memviz.whatif.ranking import ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class WhatIf(Tabular):
    """Predictions from replays. It prints as a ranked table, and has `to_dict()` and `plot()`."""

    pool: str
    baselines: tuple[Baseline, ...]
    candidates: tuple[Candidate, ...]
    """For each device in turn: those that fit first, by their peaks."""
    advice: Advice | None
    verdict: str | None
    """The advice in words, or why there is none. None if the candidates were given."""
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        data = dataclasses.asdict(self, dict_factory=with_lists)
        for candidate in data["candidates"]:
            del candidate["_open"]
        return data

    def plot(self, ax: "Axes | None" = None, *, device: str | None = None) -> "Figure":
        """Each candidate's peak beside the floor. Without `ax`, driver calls and flushes too."""
        found = [baseline for baseline in self.baselines if device in (None, baseline.device)]
        if not found:
            known = ", ".join(baseline.device for baseline in self.baselines)
            raise ValueError(f"There is no replay on {device!r}. There is on {known}.")
        with own_arrays():
            from memviz.views.figures.whatif import plot

            return plot(self.pool, [(baseline, self._on(baseline)) for baseline in found], ax)

    def _on(self, baseline: Baseline) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.device == baseline.device]

    def _tables(self) -> list[Table]:
        return [*self._rankings(), *self._closing()]

    def _rankings(self) -> list[Table]:
        return [table for b in self.baselines for table in ranking(self.pool, b, self._on(b))]

    def _closing(self) -> list[Table]:
        tables: list[Table] = [Prose("", (), (), self.notes)]
        if self.verdict is not None:
            lines = [[self.advice.line]] if self.advice else []
            tables.append(Prose("Advice", (), lines, [self.verdict]))
        return tables

    def _repr_html_(self) -> str:
        figure = self.plot()
        from memviz.views.figures.whatif import as_html

        rankings, closing = (
            "".join(table.html() for table in part) for part in (self._rankings(), self._closing())
        )
        return untypeset(rankings + as_html(figure) + closing)
