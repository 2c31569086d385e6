from collections.abc import Callable
from typing import Any

from memviz.capture._native import Layer
from memviz.ledger._native import PoolLedger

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

mirrors: dict[int, Mirror]

def start(memory_module: object) -> None: ...
def stop() -> None: ...
def settle_all(thorough: bool) -> None: ...

class Tap(Layer):
    def __init__(self, find: Callable[[Any, Any], Mirror | None], below: object = None) -> None: ...
    def malloc(self, size: int, /) -> object: ...

def why_unsafe_to_wrap(memory_module: object) -> str | None: ...
