"""The host's RAM as a device."""

from memviz.core.units import format_bytes, whole_number
from memviz.devices._ram import Ram
from memviz.devices.capacity import host_capacity_bytes
from memviz.devices.device import Device


class HostDevice(Device):
    """Real RAM with a capacity: by default the machine's, or its cgroup's if that is less.

    The capacity counts only what is allocated through this object.

    >>> HostDevice(capacity_bytes=2**30).mem_info()
    (1073741824, 1073741824)
    """

    name = "host"

    def __init__(self, capacity_bytes: int | None = None) -> None:
        if capacity_bytes is None:
            capacity_bytes = host_capacity_bytes()
        self._ram = Ram(whole_number("capacity_bytes", capacity_bytes, 1, 2**62))

    @property
    def capacity_bytes(self) -> int:
        return self._ram.capacity_bytes

    def malloc(self, nbytes: int, alignment: int = 512) -> int:
        return self._ram.malloc(nbytes, alignment)

    def free(self, address: int, nbytes: int) -> None:
        self._ram.free(address, nbytes)

    def mem_info(self) -> tuple[int, int]:
        return self.capacity_bytes - self._ram.used_bytes, self.capacity_bytes

    def __repr__(self) -> str:
        return f"HostDevice(capacity {format_bytes(self.capacity_bytes)})"
