"""What the inspector asks for: whole call stacks, and the variables that hold a pool's blocks."""

import re
from collections.abc import Iterable

from memviz.analysis.phases import describe
from memviz.history.run_data import RunData
from memviz.model.keepers import Keeper
from memviz.model.sites import Frame, is_cell
from memviz.views.state.part import Part

_OF_A_LIBRARY = re.compile(r"-packages[/\\]|[/\\]lib[/\\]python\d|[/\\]memviz[/\\](?!cli.demo)")


def stacks_part(run: RunData, numbers: Iterable[int]) -> Part:
    """Each stack is a list of places in `frames`, outermost first. A frame has its name, its text,
    and whether it is the user's own."""
    places: dict[tuple[str, str | None, bool], int] = {}
    stacks = {}
    for number in numbers:
        (site, frames), source = run.stack(number), run.source(number)
        rows = []
        for frame in reversed(frames):
            is_the_site = site.label in (f"{frame[0]}:{frame[1]}", f"{frame[0]}, line {frame[1]}")
            code = source.get(frame) or (site.code if is_the_site else None)
            rows.append((describe(frame), code, is_the_site or bool(code) or _is_own(frame)))
        stacks[str(number)] = [places.setdefault(row, len(places)) for row in rows]
    return {"frames": list(places), "stacks": stacks}


def _is_own(frame: Frame) -> bool:
    return is_cell(frame) or (frame[0].endswith(".py") and not _OF_A_LIBRARY.search(frame[0]))


def keepers_part(keepers: Iterable[Keeper]) -> Part:
    return {"keepers": [keeper._asdict() | {"held": keeper.held} for keeper in keepers]}
