from typing import Protocol

from memviz.allocators._caches import Cache
from memviz.core._ledger import PoolLedger
from memviz.devices.device import Device

class _Upstream(Protocol):
    def malloc(self, nbytes: int) -> int: ...
    def free(self, address: int, nbytes: int) -> None: ...

class Shard:
    device: Device
    ledger: PoolLedger
    segments: dict[int, int]
    upstream: _Upstream
    cache: Cache | None
    limit_bytes: int
    cuda_index: int
    in_use_bytes: int
    reserved_bytes: int
    def __init__(
        self, device: Device, cuda_index: int, ledger: PoolLedger, registration: object
    ) -> None: ...
    def counts(self) -> tuple[int, int, int, int, int]: ...
    def is_capturing(self) -> bool: ...

def handle_of(stream: object) -> int: ...

class Block:
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def size_bytes(self) -> int: ...
    @property
    def stream(self) -> int: ...
    @property
    def device(self) -> Device: ...
