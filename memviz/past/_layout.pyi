from memviz.core._ledger import PoolLedger

def lay_out(
    ledger: PoolLedger, most_pieces: int, most_segments: int
) -> list[tuple[int, int, int, list[tuple[int, ...]]]]: ...
