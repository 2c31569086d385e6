"""What a what-if says of checkpointing, as data and as text."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from memviz.model.tables import Prose, Table
from memviz.model.units import Scale, counted


@dataclass(frozen=True)
class Checkpointing:
    """None means unknown. For a run that failed, the peaks requested are estimates of its whole
    step, and there are no peaks reserved."""

    device: str
    layers: tuple[str, ...]
    """Empty if checkpointing can't help, or is not needed."""
    peak_requested_bytes: int
    peak_reserved_bytes: int | None
    requested_before_bytes: int
    reserved_before_bytes: int | None
    capacity_bytes: int | None
    fits: bool | None
    verdict: str
    lines: tuple[str, ...]
    """The code to paste."""

    def tables(self, pool: str, notes: Sequence[str]) -> list[Table]:
        scale, has_failed = Scale.of(self.peak_requested_bytes), self.reserved_before_bytes is None
        first, second = ("estimated", "estimated") if has_failed else ("measured", "predicted")
        rows = [("none", first, self.requested_before_bytes, self.reserved_before_bytes)]
        if self.layers:
            peaks = self.peak_requested_bytes, self.peak_reserved_bytes
            rows.append((counted(len(self.layers), "layer"), second, *peaks))
        columns = ["checkpointed", "figures", ">peak requested", ">peak reserved"][: 4 - has_failed]
        grid = [
            [name, kind, *map(scale.number, sizes)][: len(columns)] for name, kind, *sizes in rows
        ]
        title = f"{pool} on {self.device} with checkpointing, in {scale.unit}"
        if self.capacity_bytes is not None:
            title += f", with a capacity of {scale.format(self.capacity_bytes)}"
        advice = Prose("Advice", (), [[line] for line in self.lines], [self.verdict])
        return [Table(title, columns, grid), *[Prose("", (), (), notes)] * bool(notes), advice]


def lines_for(layers: Sequence[str], *, has_cache: bool) -> tuple[str, ...]:
    """They leave the model's state dict as it is."""
    return (
        "from functools import partial",
        "from torch.utils.checkpoint import checkpoint",
        "",
        *["model.config.use_cache = False"] * has_cache,
        f"for name in {_as_code(layers)}:",
        "    layer = model.get_submodule(name)",
        "    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)",
    )


def _as_code(layers: Sequence[str]) -> str:
    """
    >>> _as_code(["h.0", "h.1", "h.2", "head"])
    "[*(f'h.{n}' for n in range(3)), 'head']"
    """

    def series(pair: tuple[int, str]) -> tuple[str, str, int]:
        """What is before and after its number, and how far that is ahead of its place."""
        found = re.fullmatch(r"([\w.]*\.|)(0|[1-9][0-9]{0,8})((?:\.[^\W\d]\w*)*)", pair[1])
        return (found[1], found[3], int(found[2]) - pair[0]) if found else (pair[1], "-", pair[0])

    parts: list[str] = []
    for (before, after, offset), group in itertools.groupby(enumerate(layers), series):
        places, names = zip(*group, strict=True)
        if len(names) < 3:
            parts += map(repr, names)
            continue
        start, stop = places[0] + offset, places[-1] + offset + 1
        numbers = f"range({start}, {stop})" if start else f"range({stop})"
        parts.append(f"*(f'{before}{{n}}{after}' for n in {numbers})")
    return f"[{parts[0][2:-1] if len(parts) == 1 and parts[0][0] == '*' else ', '.join(parts)}]"
