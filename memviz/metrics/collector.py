"""Turns a reading into metrics when Prometheus asks, so that allocations pay nothing for them."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memviz.analysis.devices import summarize_devices
from memviz.analysis.pools import summarize_pool
from memviz.core.readings import Reading

# Each is named after its field in PoolSummary.
_POOL_GAUGES = {
    "requested_bytes": "Bytes asked for by the live blocks.",
    "in_use_bytes": "Bytes in live blocks, after rounding.",
    "cached_bytes": "Bytes reserved but not in use.",
    "reserved_bytes": "Bytes that the pool holds from its device.",
    "limit_bytes": "The most that the pool may reserve.",
}
_POOL_COUNTERS = {
    "allocations": "Blocks allocated.",
    "frees": "Blocks freed.",
    "hits": "Allocations served from the cache.",
    "misses": "Allocations that went to the device.",
    "flushes": "Times that the pool released its cache.",
    "failures": "Requests that ran out of memory.",
    "retries": "Times that the pool had to release its cache and try again.",
}
# Each is named after its field in BucketRow.
_BUCKET_GAUGES = {
    "in_use_bytes": "Bytes in live blocks of more than half the bucket's size, up to all of it.",
    "cached_bytes": "Bytes in cached blocks of more than half the bucket's size, up to all of it.",
}
# The field in DeviceSummary of each.
_GPU_GAUGES = {
    "outside_bytes": ("outside_bytes", "Bytes that the process holds outside its pools."),
    "other_processes_bytes": ("other_processes_bytes", "Bytes that other processes hold."),
    "device_free_bytes": ("free_bytes", "Bytes that no process holds."),
    "device_capacity_bytes": ("capacity_bytes", "Bytes that the GPU has for processes."),
}
_POOL = ["pool", "device"]


class LedgerCollector(Collector):
    def __init__(self, read: Callable[[], Reading]) -> None:
        self.read = read

    def collect(self) -> Iterator[Metric]:
        reading = self.read()
        yield from _pool_metrics(reading)
        yield from _bucket_metrics(reading)
        yield from _gpu_metrics(reading)
        yield from _synced_metrics(reading)


def _pool_metrics(reading: Reading) -> Iterator[Metric]:
    pools = list(map(summarize_pool, reading.pools))
    for kind, fields in ((GaugeMetricFamily, _POOL_GAUGES), (CounterMetricFamily, _POOL_COUNTERS)):
        for field, meaning in fields.items():
            family = kind(f"memviz_{field}", meaning, labels=_POOL)
            for pool in pools:
                if (value := getattr(pool, field)) is not None:
                    family.add_metric([pool.name, pool.device], value)
            yield family


def _bucket_metrics(reading: Reading) -> Iterator[Metric]:
    for field, meaning in _BUCKET_GAUGES.items():
        family = GaugeMetricFamily(f"memviz_bucket_{field}", meaning, labels=[*_POOL, "bucket"])
        for pool in reading.pools:
            for row in pool.size_classes:
                labels = [pool.name, pool.device, str(row.size_bytes)]
                family.add_metric(labels, getattr(row, field))
        yield family


def _gpu_metrics(reading: Reading) -> Iterator[Metric]:
    devices = summarize_devices(reading.pools, reading.gpus)
    for name, (field, meaning) in _GPU_GAUGES.items():
        family = GaugeMetricFamily(f"memviz_{name}", meaning, labels=["device"])
        for device in devices:
            if (value := getattr(device, field)) is not None:
                family.add_metric([device.device], value)
        yield family


def _synced_metrics(reading: Reading) -> Iterator[Metric]:
    buffers = GaugeMetricFamily(
        "memviz_synced_buffers", "Open synced buffers in each head state.", labels=["head"]
    )
    for head, count in reading.open_buffers:
        buffers.add_metric([head.name], count)
    transitions = CounterMetricFamily(
        "memviz_synced_transitions", "Changes of head state.", labels=["from", "to"]
    )
    for before, after, count in reading.traffic.transitions:
        transitions.add_metric([before.name, after.name], count)
    yield from (buffers, transitions)

    copies, copied, seconds = (
        CounterMetricFamily(f"memviz_synced_{name}", meaning, labels=["direction"])
        for name, meaning in (
            ("copies", "Copies between the two sides of synced buffers."),
            ("copied_bytes", "Bytes copied between the two sides of synced buffers."),
            ("copy_seconds", "Time spent on those copies."),
        )
    )
    for direction in ("to_device", "to_host"):
        traffic = getattr(reading.traffic, direction)
        copies.add_metric([direction], traffic.copies)
        copied.add_metric([direction], traffic.copied_bytes)
        seconds.add_metric([direction], traffic.time_ns / 1e9)
    yield from (copies, copied, seconds)
