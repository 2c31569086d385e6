"""Adds to the context of a failure the facts that only the live process has."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from memviz.analysis.devices import summarize_devices
from memviz.api.live_data import LiveData
from memviz.capture.command import this_command
from memviz.capture.sampler import SAMPLER
from memviz.libraries.outside import account_for_gpus
from memviz.model.errors import is_out_of_memory
from memviz.model.traits import FailedRequest, libraries

# If a listener hears of a failure later than this, the process's state no longer describes it.
FRESH_NS = 2 * 10**9
CENSUS_SECONDS = 1.0

# Only one thread at a time, or two that fail in different libraries could wait for each other.
_describing = threading.Lock()
_told_errors: set[tuple[int, str]] = set()
_told_counts: dict[tuple[str, str], int] = {}


def add_surroundings(data: LiveData, number: int, time_ns: int, nbytes: int, stack: int) -> None:
    """A watch calls this at each failure, to save the other pools' and the GPU's figures."""
    ledgers = (place.ledger for place in data.places() if place.ledger.number == number)
    contexts = [c for ledger in ledgers for c in ledger.contexts if c["time_ns"] == time_ns]
    is_fresh = time.monotonic_ns() - time_ns < FRESH_NS
    if contexts and is_fresh and _describing.acquire(blocking=False):
        try:
            _add_surroundings(data, number, contexts[-1])
        finally:
            _describing.release()


def _add_surroundings(data: LiveData, number: int, context: dict[str, Any]) -> None:
    pools = data.read_counters()
    if (failed := next((pool for pool in pools if pool.number == number), None)) is None:
        return
    context["plan_cache_bytes"] = failed.counters.plan_cache_bytes
    context["command"] = this_command()
    if describe_work := getattr(SAMPLER.sources().get(failed.name), "describe_work", None):
        context |= describe_work(failed.device)
    place = failed.device, failed.host_number
    context["neighbours"] = [
        [pool.name, pool.counters.in_use_bytes, pool.counters.reserved_bytes]
        for pool in pools
        if (pool.device, pool.host_number) == place
        and pool is not failed
        and not (pool.on_upstream or failed.on_upstream)
        and pool.counters.reserved_bytes
    ]
    if failed.device.startswith("cuda"):
        data.window.gpus = account_for_gpus(data.read_counters)
        for gpu in summarize_devices(pools, data.window.gpus):
            if gpu.device == failed.device:
                known = {n: getattr(gpu, n) for n in ("outside_bytes", "other_processes_bytes")}
                context |= {name: value for name, value in known.items() if value is not None}
                if context["device_free_bytes"] < 0 and gpu.free_bytes is not None:
                    context["device_free_bytes"] = gpu.free_bytes


def out_of_memory_in(error: BaseException | None) -> BaseException | None:
    """The first out-of-memory error among this error and its causes."""
    for _ in range(16):
        if error is None:
            break
        if is_out_of_memory(error):
            return error
        error = error.__cause__ or error.__context__
    return None


def mark_uncaught(data: LiveData, since_ns: int) -> tuple[str, str] | None:
    """Marks the last failure as uncaught if it came after `since_ns`. Gives its pool and device."""
    places = [place for place in data.places() if place.ledger.contexts]
    last = max(places, key=lambda place: place.ledger.contexts[-1]["time_ns"], default=None)
    if last is None or last.ledger.contexts[-1]["time_ns"] < since_ns:
        return None
    last.ledger.contexts[-1]["was_uncaught"] = True
    return last.facts.name, last.facts.device


def explain_earlier_failure(data: LiveData) -> None:
    """Describes a failure from before the watch began, using the pools as they are now."""
    for name, (device, requested, free, is_rounded) in _earlier_failures():
        places = [
            p for p in data.places() if p.facts.name == name and device in (None, p.facts.device)
        ]
        if not places:
            continue
        place = max(places, key=lambda place: place.ledger.counters["reserved_bytes"])
        context = place.ledger.add_context(time.monotonic_ns(), requested, 0, free, is_rounded)
        context["is_earlier"] = True
        _add_surroundings(data, place.ledger.number, context)
        from memviz.holders import take_census

        census = take_census(0, CENSUS_SECONDS, [(name, place.facts.device)])
        context["holders"] = [[group.name, group.size_bytes] for group in census.groups[:5]]
        if census.roles["parameters"]:
            roles = {role: n for role, n in census.roles.items() if role != "other tensors"}
            rest = context["in_use_bytes"] - sum(roles.values())
            context["roles"] = [*map(list, roles.items()), ["activations", max(rest, 0)]]


def _earlier_failures() -> Iterator[tuple[str, FailedRequest]]:
    """Yields the pool's name and the request of each failure that no watch has reported."""
    counts, told = _libraries_counts(), dict(_told_counts)
    untold = {place for place, count in counts.items() if count > told.get(place, 0)}
    error = _last_error()
    if error is not None and (id(error), str(error)) not in _told_errors:
        message = str(error)
        _told_errors.clear()
        _told_errors.add((id(error), message))
        for name, library in libraries().items():
            if (request := library.read_error(message)) is not None:
                untold.discard((name, request.device or ""))
                yield name, request
        if found := re.match(r"Allocator '(.*)' on (\S+) can't allocate ([\d,]+) B", message):
            yield found[1], FailedRequest(found[2], int(found[3].replace(",", "")))
    yield from ((name, FailedRequest(device, -1, -1, True)) for name, device in sorted(untold))
    all_is_told()


def all_is_told() -> None:
    """Keeps a later watch from reporting the failures that the libraries have counted so far."""
    _told_counts.update(_libraries_counts())


def _last_error() -> BaseException | None:
    return out_of_memory_in(sys.exc_info()[1]) or out_of_memory_in(getattr(sys, "last_value", None))


def _libraries_counts() -> dict[tuple[str, str], int]:
    return {
        (name, device): count
        for name, source in SAMPLER.sources().items()
        for device, count in getattr(source, "failures_so_far", dict)().items()
    }
