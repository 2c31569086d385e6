"""Hands metrics to prometheus_client, for a user's registry, a Pushgateway or a textfile."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from memviz.metrics.families import Family, Labels


class FamilyCollector(Collector):
    def __init__(self, read: Callable[[], tuple[Iterable[Family], Labels]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        families, shared = self._read()
        for name, kind, meaning, samples in families:
            metric = Metric(name.removesuffix("_total"), meaning, kind)
            for end, own, value in samples:
                metric.add_sample(name + end, dict(own + shared), value)
            yield metric
