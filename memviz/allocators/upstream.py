"""Lets a pool take its segments from another allocator."""

from memviz.allocators._engine import Engine
from memviz.allocators._lease import Lease


class Upstream:
    def __init__(self, allocator: Engine) -> None:
        self._allocator = allocator
        self._leases: dict[int, Lease] = {}

    def malloc(self, nbytes: int) -> int:
        lease = Lease(self._allocator.allocate(nbytes))
        self._leases[lease.address] = lease
        return lease.address

    def free(self, address: int, nbytes: int) -> None:
        del self._leases[address]
