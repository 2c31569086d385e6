from memviz.core._ledger import PoolLedger
from memviz.whatif._steps import Steps

class Extraction:
    steps: Steps
    earlier: list[tuple[int, int, int, int, int, int, bool]]
    requests: int
    gaps: int
    change: int
    highest: int
    start_ns: int
    has_pages: bool
    def __init__(self, end: PoolLedger) -> None: ...
    def read(self, records: bytes | memoryview) -> None: ...
    def finish(self, with_block_addresses: bool) -> list[tuple[int, int, int, int, bool, int]]: ...
    def new_slot_for_the_start(self) -> int: ...
