from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from memviz.core._heads import HeadTotals
from memviz.core._history import History
from memviz.core._ledger import PoolLedger

_B = TypeVar("_B")
_State = dict[str, Any]

def dump_together(
    history: History,
    totals: HeadTotals,
    ledgers: list[PoolLedger],
    buffers: Mapping[int, _B],
    closed_buffers: Iterable[_B],
) -> tuple[int, _State, list[_State], dict[_B, _State]]: ...
def stacks_in(checkpoint: _State) -> set[int]: ...
def restore(ledger: PoolLedger, state: _State) -> None: ...
