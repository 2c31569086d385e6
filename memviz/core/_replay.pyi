from memviz.core._ledger import PoolLedger
from memviz.core.playback import Playback

def check(records: bytes | memoryview) -> None: ...
def replay(
    records: bytes | memoryview, ledgers: dict[int, PoolLedger], playback: Playback
) -> int: ...
