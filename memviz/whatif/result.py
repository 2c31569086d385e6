"""The outcome of a what-if, as data and as tables."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from memviz.model.tables import Prose, Table, Tabular, with_lists
from memviz.whatif.checkpoint_plan import Checkpointing
from memviz.whatif.figures import Advice, Baseline, Candidate
from memviz.whatif.ranking import ranking


@dataclass(frozen=True, repr=False)
class Prediction(Tabular):
    pool: str
    baselines: tuple[Baseline, ...]
    candidates: tuple[Candidate, ...]
    """For each device in turn: those that fit first, by their peaks."""
    advice: Advice | None
    verdict: str | None
    """The advice in words, or why there is none. None if the candidates were given."""
    notes: tuple[str, ...]
    checkpointing: Checkpointing | None = None
    """None unless it was asked for. The candidates then replay the checkpointed job."""

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        data = dataclasses.asdict(self, dict_factory=with_lists)
        for candidate in data["candidates"]:
            del candidate["_open"]
        return data

    def _on(self, baseline: Baseline) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.device == baseline.device]

    def _tables(self) -> list[Table]:
        return [*self._rankings(), *self._closing()]

    def _rankings(self) -> list[Table]:
        if self.checkpointing and all(each.is_recorded for each in self.candidates):
            return []
        return [table for b in self.baselines for table in ranking(self.pool, b, self._on(b))]

    def _closing(self) -> list[Table]:
        if self.checkpointing is not None:
            return self.checkpointing.tables(self.pool, self.notes)
        tables: list[Table] = [Prose("", (), (), self.notes)]
        if self.verdict is not None:
            lines = [[self.advice.line]] if self.advice else []
            tables.append(Prose("Advice", (), lines, self.verdict.split("\n")))
        return tables
