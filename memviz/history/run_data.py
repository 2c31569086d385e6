"""The one way to read a run, whether it is live or from a file."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from memviz.ledger._native import History
from memviz.ledger.ledger_set import Place
from memviz.ledger.playback import Playback
from memviz.model.keepers import Keeper
from memviz.model.readings import Cell, Part, Reading
from memviz.model.sites import Frame, Stack


class RunData(Protocol):
    label: str
    """What a view calls the run once it is not live."""

    @property
    def is_live(self) -> bool:
        """Whether its figures may still change."""

    def read(self, *parts: Part) -> Reading:
        """Reads the pools, after asking the libraries for what these parts need."""

    def peek(self, *parts: Part) -> Reading:
        """Reads the pools as they stand, and asks the libraries nothing."""

    def catch_up(self) -> None:
        """Asks the libraries for what they have not told yet."""

    def revision(self) -> object:
        """Gives a value that changes whenever a reading would."""

    def stack(self, number: int) -> Stack: ...

    def source(self, stack: int) -> Mapping[Frame, str]: ...

    def keepers(self, address: int | None = None) -> Sequence[Keeper]:
        """The variables that hold its blocks. In its own process, it searches for them now."""

    def beginning(self) -> tuple[int, int]:
        """Gives the time and the cursor at which the run began."""

    def places(self) -> list[Place]: ...

    def cells(self) -> Sequence[Cell]: ...

    def history(self) -> History:
        """Gives the ring that new events go to."""

    def freeze(self) -> Playback:
        """Gives the run so far, with the events that are kept, as data that will not change."""


class FileData:
    """A run that is over."""

    is_live = False

    def __init__(self, playback: Playback, label: str) -> None:
        self._playback, self.label = playback, label

    def read(self, *parts: Part) -> Reading:
        return self._playback.read(*parts)

    peek = read

    def catch_up(self) -> None:
        pass

    def revision(self) -> object:
        return None

    def stack(self, number: int) -> Stack:
        return self._playback.names.stack(number)

    def source(self, stack: int) -> Mapping[Frame, str]:
        return self._playback.names.source(stack)

    def keepers(self, address: int | None = None) -> Sequence[Keeper]:
        return self._playback.remarks.keepers

    def beginning(self) -> tuple[int, int]:
        return self._playback.start_ns, self._playback.start_cursor

    def places(self) -> list[Place]:
        return self._playback.places

    def cells(self) -> Sequence[Cell]:
        return ()

    def history(self) -> History:
        return self._playback.history

    def freeze(self) -> Playback:
        return self._playback
