"""A what-if, for the panel of that name."""

from memviz.views.state.part import Part, table_part
from memviz.whatif.result import Prediction


def whatif_part(result: Prediction, checkpointed: Prediction | None) -> Part:
    """Of one device."""
    (baseline,), (table, notes) = result.baselines, result._rankings()
    return {
        "title": table.title,
        "columns": list(table.columns),
        "rows": [list(row) for row in table.rows],
        "peaks": [c.peak_reserved_bytes if c.fits else None for c in result.candidates],
        "recorded": [candidate.is_recorded for candidate in result.candidates],
        "floor": baseline.floor_bytes,
        "notes": [*notes.notes, *result.notes],
        "verdict": result.verdict,
        "checkpointing": list(map(table_part, checkpointed._closing())) if checkpointed else [],
        "line": result.advice.line if result.advice else None,
    }
