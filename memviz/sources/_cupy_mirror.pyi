from memviz.core._ledger import PoolLedger

class Mirror:
    ledger: PoolLedger
    def __init__(
        self, ledger: PoolLedger, pool: object, device: int, current_stream: object
    ) -> None: ...
