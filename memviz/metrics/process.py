"""The metrics of a process beyond its pools: its devices and its synced buffers."""

from collections.abc import Iterator

from memviz.analysis.devices import summarize_devices
from memviz.metrics.families import Family, family
from memviz.metrics.pools import OfDevice
from memviz.model.readings import Reading

# The field in DeviceSummary of each.
_OF_DEVICES = {
    "device_in_use_bytes": ("in_use_bytes", "Bytes in use in all pools, none counted twice."),
    "device_reserved_bytes": ("reserved_bytes", "Bytes reserved by all pools, none counted twice."),
    "outside_bytes": ("outside_bytes", "Bytes that the process holds outside its pools."),
    "other_processes_bytes": ("other_processes_bytes", "Bytes that other processes hold."),
    "device_free_bytes": ("free_bytes", "Bytes that no process holds."),
    "device_capacity_bytes": ("capacity_bytes", "Bytes that the GPU has for processes."),
}


def device_families(reading: Reading, of_device: OfDevice) -> Iterator[Family]:
    devices = summarize_devices(reading.pools, reading.gpus)
    for name, (field, meaning) in _OF_DEVICES.items():
        values = [(of_device(device.device), getattr(device, field)) for device in devices]
        yield family(f"memviz_{name}", meaning, values)


def synced_families(reading: Reading) -> Iterator[Family]:
    traffic = reading.traffic
    yield family(
        "memviz_synced_buffers",
        "Open synced buffers in each head state.",
        [((("head", head.name),), count) for head, count in reading.open_buffers],
    )
    yield family(
        "memviz_synced_transitions_total",
        "Changes of head state.",
        [((("from", a.name), ("to", b.name)), count) for a, b, count in traffic.transitions],
    )
    ways = [((("direction", way),), getattr(traffic, way)) for way in ("to_device", "to_host")]
    yield family(
        "memviz_synced_copies_total",
        "Copies between the two sides of synced buffers.",
        [(labels, way.copies) for labels, way in ways],
    )
    yield family(
        "memviz_synced_copied_bytes_total",
        "Bytes copied between the two sides of synced buffers.",
        [(labels, way.copied_bytes) for labels, way in ways],
    )
    yield family(
        "memviz_synced_copy_seconds_total",
        "Time spent on those copies.",
        [(labels, way.time_ns / 1e9) for labels, way in ways],
    )
