"""Hands metrics to prometheus_client, for a user's own registry."""

from collections.abc import Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from memviz.metrics.feed import Feed


class FeedCollector(Collector):
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def collect(self) -> Iterator[Metric]:
        for name, kind, meaning, samples in self._feed.families():
            metric = Metric(name.removesuffix("_total"), meaning, kind)
            for end, own, value in samples:
                metric.add_sample(name + end, dict(own + self._feed.labels), value)
            yield metric
