"""NumPy's array data, on every thread."""

import sys
from contextlib import ExitStack, suppress

from memviz.capture._native import start_recording, stop_recording
from memviz.capture.imports import when_imported
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.source import ReadLevel, SourceOptions
from memviz.devices.default import default_host
from memviz.ledger._native import PoolLedger

_ledger = PoolLedger(RECORDER.history, has_segments=False)
_pool = Pool("numpy", detail="blocks", library="numpy", is_default=True, ledgers={"host": _ledger})
RECORDER.add_pool(_pool)

_endings = ExitStack()


def start(options: SourceOptions) -> None:
    # A script may set NumPy's thread counts in its environment, which NumPy reads on import.
    if sys.modules.get("numpy") is not None:
        _pool.note = "only arrays made under this watch or an earlier one are counted"
        _attach()
    else:
        _endings.callback(when_imported("numpy", _attach))


def adjust(options: SourceOptions) -> None:
    """No option changes how NumPy is followed."""


def _attach() -> None:
    with suppress(RuntimeError):
        _pool.facts["host"] = default_host()._facts
    start_recording(_ledger)


def refresh(need: ReadLevel) -> None:
    """NumPy has no counters of its own to catch up with."""


def stop() -> None:
    _endings.close()
    stop_recording()
