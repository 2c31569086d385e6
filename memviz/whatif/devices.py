"""Simulated devices whose pools are none of the recorder's."""

from memviz.devices.simulated import ENDLESS_BYTES, SimulatedDevice
from memviz.ledger._native import History, PoolLedger


class QuietDevice(SimulatedDevice):
    """Its pools' ledgers keep nothing but counts."""

    def __init__(self, capacity_bytes: int | None = None) -> None:
        super().__init__(None if capacity_bytes is None else min(capacity_bytes, ENDLESS_BYTES))

    def _own_ledger(self, has_segments: bool, keyed: bool) -> PoolLedger:
        return PoolLedger(History(0, live=False), has_segments=False, number=1)


class LedgerDevice(QuietDevice):
    """Its pools' ledgers are whole. The last one made writes to `history`."""

    history: History

    def _own_ledger(self, has_segments: bool, keyed: bool) -> PoolLedger:
        self.history = History(0, live=False)
        return PoolLedger(self.history, has_segments=has_segments, keyed=keyed, number=1)
