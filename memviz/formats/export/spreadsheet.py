"""The exported tables, as CSV."""

import csv
import io
from typing import Any, BinaryIO

import numpy as np

from memviz.formats.export.columns import ExportColumn, batches
from memviz.ledger.playback import Playback
from memviz.model.progress import Progress

# A spreadsheet would round these, were they decimal.
_HEXADECIMAL = ("address", "stream")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(playback: Playback, table: str, file: BinaryIO, progress: Progress) -> None:
    for index, batch in enumerate(batches(playback, table, progress)):
        lines = io.StringIO()
        writer = csv.writer(lines)
        if index == 0:
            writer.writerow(batch)
        writer.writerows(zip(*(_cells(*pair) for pair in batch.items()), strict=True))
        file.write(lines.getvalue().encode())


def _cells(name: str, column: ExportColumn) -> list[Any]:
    values: list[Any] = column.values.tolist()
    if column.values.dtype == object:
        safe = {text: as_text(text) for text in set(values) if text}
        return list(map(safe.get, values))
    if name in _HEXADECIMAL:
        values = list(map(hex, column.values.astype(np.uint64).tolist()))
    known = np.broadcast_to(column.known, len(values)).tolist()
    return [value if is_known else None for value, is_known in zip(values, known, strict=True)]


def as_text(text: str) -> str:
    """Keeps a spreadsheet from running a name as a formula.

    >>> as_text("=1+1"), as_text("train.py:19")
    ("'=1+1", 'train.py:19')
    """
    risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return "'" * risky + text
