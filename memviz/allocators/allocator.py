"""The one interface of every allocator."""

import functools
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from memviz.allocators._native import Cache, Engine, Shard, Upstream
from memviz.allocators.install import Installation, uninstall
from memviz.allocators.stats import Stats
from memviz.capture.recorder import RECORDER, Pool, Registration
from memviz.capture.sites import site_of
from memviz.devices.cuda import CudaDevice
from memviz.devices.default import default_device
from memviz.devices.device import Device
from memviz.devices.simulated import check_has_memory
from memviz.ledger._native import PoolLedger, tally
from memviz.model.buckets import Buckets, buckets_of
from memviz.model.events import Cause, Tally
from memviz.model.names import checked_name
from memviz.model.readings import Detail, Part, PoolReading
from memviz.model.segments import Segments, segments_of
from memviz.model.units import MOST_BYTES, format_bytes, whole_number

Source: TypeAlias = "Device | Allocator"
Which: TypeAlias = Device | int | str | None


class Allocator(Engine):
    """Checks requests, locks, counts and records. A subclass decides only where blocks go.

    Override `take`, `give_back` and `drop_cache`, and get memory with `reserve` and `release`.
    Those three run on one thread at a time. Left alone, they cache nothing.

    `device` is a `CudaDevice`, a `HostDevice`, a `SimulatedDevice`, or an allocator of host memory
    to sit on. Left out, it is the current GPU if there is one, else the host.

    >>> class Padded(Allocator):
    ...     def take(self, nbytes, stream, device):
    ...         return self.reserve(nbytes + 64, stream, device), nbytes + 64
    >>> Padded().allocate(1000).size_bytes
    1064
    """

    _takes_several_devices = False
    _has_keyed_buckets = False
    _detail: Detail = "segments"

    def __init__(self, device: "Source | None" = None, *, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"(?<=.)(Allocator|Pool)$", "", type(self).__name__).lower()
        sources = self._sources(device)
        pool = Pool(checked_name(name), self._detail, on_upstream=isinstance(sources[0], Allocator))
        registration = functools.cache(lambda: Registration(pool))
        self._start(tuple(self._add_shard(pool, source, registration) for source in sources))
        self._pool = pool

    def _sources(self, given: Any) -> Sequence[Source]:
        if given is None:
            return [default_device()]
        several = self._takes_several_devices and isinstance(given, list | tuple)
        sources = list(given) if several else [given]
        for source in sources:
            if not isinstance(source, Device | Allocator):
                raise TypeError(
                    "device must be a CudaDevice, a HostDevice, a SimulatedDevice or an allocator, "
                    f"not {source!r}."
                )
            if isinstance(source, Allocator) and isinstance(source.device, CudaDevice):
                raise ValueError(f"A pool can sit only on host memory, not on {source!r}.")
        if not sources or len(set(sources)) < len(sources):
            raise ValueError(f"device must list one or more different devices, not {given!r}.")
        if len({(isinstance(s, CudaDevice), isinstance(s, Device)) for s in sources}) > 1:
            raise ValueError(f"device must list devices of one kind, not {given!r}.")
        return sources

    def _add_shard(self, pool: Pool, source: Source, register: Callable[[], object]) -> Shard:
        device = source.device if isinstance(source, Allocator) else source
        label = f"{device.name}:{len(pool.ledgers)}" if device.name in pool.ledgers else device.name
        has_segments, keyed = pool.detail == "segments", self._has_keyed_buckets
        own = device._own_ledger(has_segments, keyed)
        ledger = own or PoolLedger(RECORDER.history, has_segments=has_segments, keyed=keyed)
        pool.facts[label] = {**getattr(device, "_facts", {}), "settings": self._settings_as_json()}
        pool.ledgers[label] = ledger
        cuda_index = device.index if isinstance(device, CudaDevice) else -1
        shard = Shard(device, cuda_index, ledger, None if own else register())
        shard.cache = self._new_cache()
        if isinstance(source, Allocator):
            shard.upstream = Upstream(source)
        return shard

    def _new_cache(self) -> Cache | None:
        """A built-in pool's free lists. Where they have no block, its `_miss` must `_grow` them."""
        return None

    def _set_max_bytes(self, max_bytes: int | None) -> None:
        if max_bytes is not None:
            limit = whole_number("max_bytes", max_bytes, 1, MOST_BYTES)
            for shard in self._shards:
                shard.limit_bytes = limit
                tally(shard.ledger, time.monotonic_ns(), Tally.LIMIT, limit)

    def _replay_spec(self) -> str | None:
        """What `what_if()` would make this very pool from. Only a built-in one has that."""
        return None

    def _settings_as_json(self) -> str | None:
        is_built_in = type(self).__module__.startswith("memviz.")
        return json.dumps({"allocator": self._replay_spec() if is_built_in else None})

    def _adopt_segment(self, shard: Shard, size: int, stream: int) -> None:
        """For a replay that starts in mid-run."""
        self._grow(shard, size, stream)

    @property
    def name(self) -> str:
        """As given, with a suffix if another live pool has that name."""
        return RECORDER.name_of(self._pool)

    @property
    def device(self) -> Device:
        """The allocator's device, or the first of several."""
        return self._shards[0].device

    def release_cached(self) -> int:
        """Gives every wholly free segment back to the device, and returns their bytes."""
        self._refuse_in_capture("release its cache")
        return self._exclusively(self._flush, Cause.ASKED)

    def close(self) -> None:
        """Uninstalls, releases the cache and refuses new requests. Live blocks stay valid."""
        self._refuse_in_capture("close")
        self.uninstall()
        self._closed = True
        self._exclusively(self._flush, Cause.CLOSED)

    def install(self) -> Installation[Self]:
        """Makes this CuPy's allocator (on a GPU) or NumPy's (on the host), on every thread.

        It lasts until `uninstall()`, or until the end of a `with` block on the result. Arrays
        that outlive it stay valid, and are freed to this allocator.
        """
        check_has_memory(self.device, "hold arrays")
        if self._closed:
            raise RuntimeError(f"Allocator {self.name!r} is closed, and can't be installed.")
        return Installation(self, role=(self._pool.wanted_name, *self._pool.ledgers))

    def uninstall(self) -> None:
        """Undoes every `install()` of this allocator."""
        uninstall(self)

    def stats(self, device: Which = None) -> Stats:
        """The allocator's own counts since it was made, on one device or summed over all."""
        shards = self._shards if device is None else [self._shard(device)]
        labels = dict(zip(self._shards, self._pool.ledgers, strict=True))
        where = ", ".join(labels[shard] for shard in shards)
        return Stats._of(self.name, where, shards, self._pool.note)

    def buckets(self, device: Which = None) -> Buckets:
        """Blocks in use and cached, hits and misses, for each bucket."""
        return buckets_of(self.name, self._read(device, "buckets"), whole_life=True)

    def segments(self, device: Which = None) -> Segments:
        """Each segment reserved, with the live blocks in it and the lines that made them."""
        return segments_of(self.name, self._read(device, "layout"), site_of)

    def _read(self, device: Which, *parts: Part) -> list[PoolReading]:
        readings = RECORDER.read_pool(self._pool, *parts)
        return readings if device is None else [readings[self._shards.index(self._shard(device))]]

    def _look_up(self, device: object) -> Shard:
        for shard, label in zip(self._shards, self._pool.ledgers, strict=True):
            if device in (label, shard.device) or getattr(device, "id", None) == shard.cuda_index:
                return shard
        wanted = f"cuda:{device}" if isinstance(device, int) else repr(device)
        raise ValueError(
            f"Allocator {self.name!r} is not configured for {wanted}: it is on "
            f"{', '.join(self._pool.ledgers)}."
        )

    def _refuse_in_capture(self, action: str) -> None:
        if any(shard.is_capturing() for shard in self._shards):
            raise RuntimeError(
                f"Allocator {self.name!r} can't {action} while a CUDA graph is being captured. "
                "End the capture first."
            )

    def _device_free(self, shard: Shard) -> int:
        """Negative if unknown."""
        try:
            if isinstance(shard.upstream, Upstream) or shard.is_capturing():
                return -1
            return shard.device._free_bytes()
        except Exception:
            return -1

    def _explain_failure(self, shard: Shard, nbytes: int, reason: str) -> str:
        cached = shard.reserved_bytes - shard.in_use_bytes
        releasable = self._read(shard.device)[0].releasable_bytes
        advice = "Free some blocks, or ask for less." if shard.in_use_bytes else "Ask for less."
        if releasable:
            advice = f"release_cached() would give back {format_bytes(releasable)}."
        return (
            f"Allocator {self.name!r} on {shard.device.name} can't allocate {nbytes:,} B: "
            f"{reason.rstrip('.')}. It has {format_bytes(shard.in_use_bytes)} in use and "
            f"{format_bytes(cached)} cached. {advice}"
        )

    def __repr__(self) -> str:
        if not hasattr(self, "_pool"):
            return object.__repr__(self)
        return f"{type(self).__name__} {self.name!r} on {', '.join(self._pool.ledgers)}"
