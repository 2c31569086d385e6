"""Each synced buffer's figures for a window."""

from dataclasses import dataclass

from memviz.model.readings import BufferReading

LEAST_BOUNCES, LEAST_CHECKED = 3, 2


@dataclass(frozen=True)
class BufferSummary:
    name: str
    device: str
    size_bytes: int
    head: str
    closed: bool
    transitions: int
    copies_to_device: int
    copies_to_host: int
    copied_bytes: int
    copy_time_ns: int


def summarize_buffer(buffer: BufferReading) -> BufferSummary:
    to_device, to_host = buffer.traffic.to_device, buffer.traffic.to_host
    return BufferSummary(
        name=buffer.name,
        device=buffer.device,
        size_bytes=buffer.nbytes,
        head=buffer.head.name,
        closed=buffer.closed_ns is not None,
        transitions=sum(count for *_, count in buffer.traffic.transitions),
        copies_to_device=to_device.copies,
        copies_to_host=to_host.copies,
        copied_bytes=to_device.copied_bytes + to_host.copied_bytes,
        copy_time_ns=to_device.time_ns + to_host.time_ns,
    )


def wasted_uploads(buffer: BufferReading) -> int:
    """The uploads that a checksum showed to be needless. 0 if any upload did have new data."""
    bounces = buffer.bounces
    is_a_habit = bounces.after_lending >= LEAST_BOUNCES and bounces.unchanged >= LEAST_CHECKED
    return bounces.unchanged if is_a_habit and not bounces.changed else 0
