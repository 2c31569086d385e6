"""Reads a watch when metrics are asked for, so that allocations pay nothing for them."""

import functools
import os
import time
from collections.abc import Collection
from typing import Protocol

from memviz.capture import origin
from memviz.capture.sampler import SAMPLER
from memviz.capture.sites import site_of
from memviz.capture.source import ReadLevel
from memviz.devices import libcuda
from memviz.ledger._native import History
from memviz.metrics.bounds import WINDOW_SECONDS
from memviz.metrics.families import Family, Labels, family, with_labels
from memviz.metrics.pools import pool_families, site_family
from memviz.metrics.process import device_families, synced_families
from memviz.model.faults import fault_count
from memviz.model.names import text
from memviz.model.readings import Part, Reading
from memviz.model.version import __version__


class Watched(Protocol):
    @property
    def libraries(self) -> Collection[str]: ...
    def refresh(self, need: ReadLevel) -> None: ...
    def history(self) -> History: ...
    def peek(self, *parts: Part) -> Reading: ...


def identity(*, among_others: bool) -> Labels:
    """The labels that name this process. A lone one has none, so its series survive a restart."""
    rank = origin.rank()
    known = {"job_id": origin.job_id(), "rank": rank, "pod": origin.pod()}
    labels = {name: str(value) for name, value in known.items() if value is not None}
    if labels or among_others:
        labels |= {"host": origin.host(), "pid": str(os.getpid())}
        if namespace := origin.pid_namespace():
            labels["pid_namespace"] = str(namespace)
    return tuple((name, text(value)) for name, value in labels.items())


class Feed:
    """Until it is closed, it also has the sampler poll the pools that give only counters."""

    need: ReadLevel = "counters"

    def __init__(
        self, watch: Watched, sites: int = 0, window_seconds: float = WINDOW_SECONDS
    ) -> None:
        self.watch, self.sites = watch, sites
        self._window_seconds = window_seconds
        self._label_of = functools.cache(lambda stack: text(site_of(stack).label))
        self._uuids: list[str] = []
        self._busy_seconds = 0.0
        self._begin()

    def _begin(self) -> None:
        self._process, self.is_among_others = os.getpid(), False
        self.blank_labels: tuple[str, ...] = ()
        """Labels that are sent even when they are empty."""
        SAMPLER.subscribe(self)

    def close(self) -> None:
        SAMPLER.unsubscribe(self)

    @property
    def libraries(self) -> Collection[str]:
        return self.watch.libraries

    @property
    def labels(self) -> Labels:
        blank = dict.fromkeys(self.blank_labels, "")
        return tuple((blank | dict(identity(among_others=self.is_among_others))).items())

    def page(self) -> list[Family]:
        """Its families, with the labels that tell this process from others."""
        return with_labels(self.families(), self.labels)

    def families(self) -> list[Family]:
        if self._process != os.getpid():
            self._begin()
        watch, start = self.watch, time.thread_time()
        watch.refresh("counters")
        reading = watch.peek("metric_counts")
        of_device = functools.cache(functools.partial(self._device_labels, reading))
        families = [
            *pool_families(reading, of_device, round(self._window_seconds * 1e9)),
            *device_families(reading, of_device),
            *synced_families(reading),
        ]
        if self.sites:
            pools = watch.peek("stacks").pools
            families.append(site_family(pools, of_device, self._label_of, self.sites))
        self._busy_seconds += time.thread_time() - start
        return families + self._health()

    def _device_labels(self, reading: Reading, device: str) -> Labels:
        """dcgm-exporter has the same labels, so the two join as they are."""
        gpu = next((gpu for gpu in reading.gpus if gpu.device == device), None)
        if gpu is not None and gpu.mig_parent is not None:
            return ("device", device), ("UUID", gpu.mig_parent[0]), ("GPU_I_ID", gpu.mig_parent[1])
        uuid = gpu and gpu.uuid
        if uuid is None and device.startswith("cuda:"):
            self._uuids = self._uuids or libcuda.device_uuids()
            if (index := int(device.removeprefix("cuda:"))) < len(self._uuids):
                uuid = f"GPU-{self._uuids[index]}"
        return (("device", device), ("UUID", uuid)) if uuid else (("device", device),)

    def _health(self) -> list[Family]:
        busy_seconds = self._busy_seconds + SAMPLER.busy_seconds
        figures = {
            "events_total": (self.watch.history().cursor, "Events that memviz has recorded."),
            "faults_total": (
                fault_count(),
                "Kinds of fault inside memviz. The job's log has each.",
            ),
            "metrics_cpu_seconds_total": (busy_seconds, "Time spent reading and sampling."),
            "recent_window_seconds": (self._window_seconds, "The length of the recent window."),
        }
        return [
            family("memviz_info", "The version of memviz.", [((("version", __version__),), 1)]),
            *(family(f"memviz_{name}", why, [((), n)]) for name, (n, why) in figures.items()),
        ]
