from memviz.core._ledger import PoolLedger

class Mirror:
    ledger: PoolLedger
    def __init__(self, ledger: PoolLedger, pool: object, used_is_cheap: bool) -> None: ...
