"""The exported tables, for pandas."""

from typing import TYPE_CHECKING, Any

import numpy as np

from memviz.formats.export.columns import ExportColumn, batches
from memviz.ledger.playback import Playback
from memviz.model.progress import Progress

if TYPE_CHECKING:
    import pandas


def to_dataframe(playback: Playback, table: str) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError:
        raise ImportError("to_pandas() needs pandas: pip install pandas") from None

    def joined(parts: list[ExportColumn]) -> Any:
        values = np.concatenate([part.values for part in parts])
        if values.dtype != np.int64:
            return values
        known = np.concatenate([np.broadcast_to(part.known, len(part.values)) for part in parts])
        return pandas.arrays.IntegerArray(values, ~known)

    with Progress() as progress:
        found = list(batches(playback, table, progress))
    names = list(found[0])
    return pandas.DataFrame({name: joined([batch.pop(name) for batch in found]) for name in names})
