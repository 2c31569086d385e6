"""What an allocator needs from a device."""

from abc import ABC, abstractmethod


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
