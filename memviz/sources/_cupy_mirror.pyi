from collections.abc import Callable
from typing import Any

from memviz.core._ledger import PoolLedger

class Mirror:
    ledger: PoolLedger
    pool_reference: Callable[[], Any]
    device: int
    live_blocks: int
    def __init__(
        self,
        ledger: PoolLedger,
        pool_reference: Callable[[], Any],
        device: int,
        current_stream: object,
        sees_segments: bool,
    ) -> None: ...
