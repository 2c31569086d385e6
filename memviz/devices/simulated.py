"""A device that only hands out addresses."""

from memviz.devices._native import Addresses
from memviz.devices.device import Device
from memviz.model.units import format_bytes, whole_number

ENDLESS_BYTES = 2**59


class SimulatedDevice(Addresses, Device):
    """Lets an allocator run at any scale, since there is no memory behind its addresses.

    A pool on it can't be installed, or hold synced memory. By default it has no practical limit.

    >>> import memviz
    >>> pool = memviz.BucketPool(SimulatedDevice(capacity_bytes=80 * 2**30))
    >>> pool.allocate(2**35).nbytes
    34359738368
    """

    name = "simulated"

    def __init__(self, capacity_bytes: int | None = None) -> None:
        if capacity_bytes is None:
            capacity_bytes = ENDLESS_BYTES
        super().__init__(whole_number("capacity_bytes", capacity_bytes, 0, ENDLESS_BYTES))

    def _free_bytes(self) -> int:
        return max(self.capacity_bytes - self._reserved_bytes, 0)

    def __repr__(self) -> str:
        if self.capacity_bytes == ENDLESS_BYTES:
            return "SimulatedDevice()"
        return f"SimulatedDevice(capacity {format_bytes(self.capacity_bytes)})"


def check_has_memory(device: Device, use: str) -> None:
    if isinstance(device, SimulatedDevice):
        raise ValueError(f"A simulated device has no memory behind its addresses, so can't {use}.")
