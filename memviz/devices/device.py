"""What an allocator needs from a device."""

from abc import ABC, abstractmethod

from memviz.ledger._native import PoolLedger


class Device(ABC):
    name: str
    """`cuda:0` or `host`."""

    @abstractmethod
    def malloc(self, nbytes: int) -> int:
        """The address of new memory, aligned to at least 256 B. Raises `OutOfMemoryError`."""

    @abstractmethod
    def free(self, address: int, nbytes: int) -> None:
        """Gives back what one call of `malloc` returned."""

    @abstractmethod
    def mem_info(self) -> tuple[int, int]:
        """(free, total), in bytes."""

    def _free_bytes(self) -> int:
        """The free bytes to record with a failure. An allocator's policy must use `mem_info()`."""
        return self.mem_info()[0]

    def _own_ledger(self, has_segments: bool, keyed: bool) -> PoolLedger | None:
        """A replay's device keeps its pools out of the recorder."""
        return None
