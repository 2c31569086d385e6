"""NumPy's array data, on every thread."""

from memviz.core._ledger import PoolLedger
from memviz.core.recorder import RECORDER, Pool
from memviz.hooks import _numpy_handler

_ledger = PoolLedger(RECORDER.history, has_segments=False)
RECORDER.add_pool(
    Pool(
        "numpy",
        detail="blocks",
        is_library=True,
        note="only arrays made under this watch or an earlier one are counted",
        ledgers={"host": _ledger},
    )
)


def start() -> None:
    _numpy_handler.start_recording(_ledger)


def refresh() -> None:
    """NumPy has no counters of its own to catch up with."""


def stop() -> None:
    _numpy_handler.stop_recording()
