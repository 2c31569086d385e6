"""Metrics as plain data, which processes can send each other as JSON, and their collector."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from memviz.metrics.client import prometheus_client

Labels = tuple[tuple[str, str], ...]
Sample = tuple[str, Labels, float]
"""The suffix to its family's name, its labels and its value."""


class Family(NamedTuple):
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    meaning: str
    samples: list[Sample]


def family(name: str, meaning: str, values: Iterable[tuple[Labels, float | None]]) -> Family:
    """A counter if its name says so. A value that is unknown gets no series."""
    samples = [("", labels, value) for labels, value in values if value is not None]
    return Family(name, "counter" if name.endswith("_total") else "gauge", meaning, samples)


def with_labels(families: Iterable[Family], shared: Labels) -> list[Family]:
    return [
        family._replace(samples=[(end, own + shared, value) for end, own, value in family.samples])
        for family in families
    ]


class Collector:
    """Hands prometheus_client what `read()` gives. Families of one name become one."""

    def __init__(self, read: Callable[[], Iterable[Family]]) -> None:
        self._read = read

    def collect(self) -> Iterable[prometheus_client.Metric]:
        metrics: dict[str, prometheus_client.Metric] = {}
        for name, kind, meaning, samples in self._read():
            if samples and name not in metrics:
                metrics[name] = prometheus_client.Metric(name.removesuffix("_total"), meaning, kind)
            for end, labels, value in samples:
                metrics[name].add_sample(name + end, dict(labels), value)
        return metrics.values()
