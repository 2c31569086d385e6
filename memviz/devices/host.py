"""The host's RAM as a device."""

import itertools

from memviz.devices._native import Ram
from memviz.devices.capacity import host_capacity_bytes
from memviz.devices.device import Device
from memviz.model.units import format_bytes, whole_number

_numbers = itertools.count(1)


class HostDevice(Ram, Device):
    """Real RAM with a capacity: by default the machine's, or its cgroup's if that is less.

    The capacity counts only what is allocated through this object.

    >>> HostDevice(capacity_bytes=2**30).mem_info()
    (1073741824, 1073741824)
    """

    name = "host"

    def __init__(self, capacity_bytes: int | None = None) -> None:
        if capacity_bytes is None:
            capacity_bytes = host_capacity_bytes()
        super().__init__(whole_number("capacity_bytes", capacity_bytes, 1, 2**62))
        self._facts = {"capacity_bytes": self.capacity_bytes, "host_number": next(_numbers)}

    def __repr__(self) -> str:
        return f"HostDevice(capacity {format_bytes(self.capacity_bytes)})"
