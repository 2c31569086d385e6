from memviz.allocators._engine import Engine
from memviz.devices._addresses import Addresses
from memviz.whatif._steps import Steps
from memviz.whatif.requests import Earlier

class Player:
    position: int
    refused_at: int | None
    asked_flushes: int
    attempts_met: int
    def __init__(
        self,
        steps: Steps,
        engine: Engine,
        device: Addresses,
        *,
        blocks: bool,
        follows_addresses: bool,
    ) -> None: ...
    def set_time(self, time_ns: int) -> None: ...
    def stream_in(self, stream: int, pool: int) -> int: ...
    def load(self, block: Earlier, pool: int, address: int) -> None: ...
    def play(self, most: int) -> None: ...
    def wait_for_streams(self) -> None: ...
