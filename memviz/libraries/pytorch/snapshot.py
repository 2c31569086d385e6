"""Reads what `torch.cuda.memory._snapshot()` and `torch.cuda.memory_snapshot()` give."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from memviz.ledger._native import Sizes
from memviz.ledger.ledger_set import Names
from memviz.ledger.playback import Playback
from memviz.libraries.pytorch._native import (
    BEFORE_THE_TRACE,
    StackNumbers,
    TraceDevice,
    TracePlayer,
    could_have_begun,
)
from memviz.libraries.pytorch.settings import no_split_ids, settings_as_json, with_no_split
from memviz.libraries.pytorch.sites import stack_from
from memviz.model.errors import FormatError
from memviz.model.events import RECORD, Edge
from memviz.model.labels import Layer
from memviz.model.names import text
from memviz.model.progress import Progress
from memviz.model.readings import COUNTS, PEAKS, REQUESTED, UNTIMED_STEP_NS, PoolFacts, Remarks
from memviz.model.sites import EARLIER, Stack

MAX_DEVICES = 256
# Pinned memory is read as one more device, whose blocks each have a segment to themselves.
HOST, HOST_SETTINGS = MAX_DEVICES, {"no_split_pools": [0]}


def read_snapshot(
    snapshot: object, progress: Progress, spend: Callable[[int], None] = lambda nbytes: None
) -> Playback:
    """`spend` is told the size of its events, which a pickle's shared lists can multiply."""
    if isinstance(snapshot, list | tuple) and all(map(_is_segment, snapshot[:1])):
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, Mapping) or "segments" not in snapshot:
        raise FormatError(
            f"it holds a {type(snapshot).__name__} with no segments, so it is not a PyTorch memory "
            "snapshot. torch.cuda.memory._dump_snapshot() writes one"
        )
    try:
        traces = _listed(snapshot.get("device_traces") or [])
        traces = [*traces, snapshot.get("host_traces") or []]
        spend(sum(len(_listed(trace)) for trace in traces) * RECORD.size)
        return _convert(snapshot, progress)
    except FormatError:
        raise
    except KeyError as error:
        raise FormatError(f"this PyTorch snapshot is malformed: {error} is missing") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise FormatError(f"this PyTorch snapshot is malformed: {error!s:.200}") from None


def _is_segment(item: object) -> bool:
    return isinstance(item, dict) and "total_size" in item


def _convert(snapshot: Mapping[str, Any], progress: Progress) -> Playback:
    stacks, settings = StackNumbers(), snapshot.get("allocator_settings")
    private_pools: dict[tuple[int, int], int] = {}
    named: dict[str, int] = {}
    devices, left_out = _rewound_devices(
        snapshot, lambda: TraceDevice(stacks, private_pools, named), progress
    )
    settings = with_no_split(settings, no_split_ids(snapshot["segments"], settings), private_pools)
    traced = [device for device in devices.values() if len(device)]
    timed = bool(traced) and all(device.first_ns for device in traced)
    start_ns = min(device.first_ns for device in traced) if timed else 1
    annotations = _annotations(snapshot, start_ns) if timed else []
    marks = {name: n for n, name in enumerate(dict.fromkeys(a[1] for a in annotations), 1)}
    frames = stacks.all()

    def stack_of(number: int) -> Stack:
        return EARLIER if number == BEFORE_THE_TRACE else stack_from(frames[number])

    names = Names(
        stack=functools.cache(stack_of),
        pools={
            index + 1: ("pytorch-pinned", "host") if index == HOST else ("pytorch", f"cuda:{index}")
            for index in devices
        },
        buffers={},
        marks={number: name for name, number in marks.items()},
        layers={number: Layer(text(name)[:200], "annotation") for name, number in named.items()},
    )
    playback = Playback(names, start_ns)
    playback.remarks = Remarks(timed=timed)
    playback.origin = {"epoch_ns": 0} if timed else {}

    players = {}
    for index, device in devices.items():
        own = None if index == HOST else settings_as_json(settings)
        sizes = Sizes(HOST_SETTINGS if index == HOST else settings)
        facts = PoolFacts(*names.pool(index + 1), "segments", settings=own)
        ledger = playback.add_pool(facts, index + 1)
        players[index] = ledger, (player := TracePlayer(device, ledger, sizes))
        player.load_start(start_ns, BEFORE_THE_TRACE if len(device) else 0)
    playback.begin_events(2 * sum(map(len, traced)) + len(annotations))
    for index, (ledger, player) in players.items():
        end_ns = player.play(start_ns, 0 if timed else UNTIMED_STEP_NS)
        playback.end_ns = max(playback.end_ns, end_ns)
        playback.amend(ledger, **_doubts(devices[index], player, index in left_out))
    for time_ns, name, edge in annotations:
        playback.history.mark(time_ns, marks[name], 0, edge)
        playback.replay_mark(time_ns, marks[name], edge)
        playback.end_ns = max(playback.end_ns, time_ns)
    playback.end_events()
    return playback


def _rewound_devices(
    snapshot: Mapping[str, Any],
    new_device: Callable[[], TraceDevice],
    progress: Progress,
) -> tuple[dict[int, TraceDevice], set[int]]:
    """The devices that were used, by index, and those whose trace had to be left out."""
    segments = defaultdict(list)
    for segment in _listed(snapshot["segments"]):
        segments[operator.index(segment.get("device", 0))].append(segment)
    traces = dict(enumerate(map(_listed, _listed(snapshot.get("device_traces") or []))))
    if not all(0 <= index < MAX_DEVICES for index in {*segments, *traces}):
        raise ValueError("a device's number is out of range")
    segments[HOST] = [*_listed(snapshot.get("host_segments") or [])]
    traces[HOST] = _listed(snapshot.get("host_traces") or [])

    def with_segments(index: int) -> TraceDevice:
        device = new_device()
        for segment in segments[index]:
            device.add_segment(segment)
        return device

    devices, left_out = {}, set()
    for index in sorted({*segments, *traces}):
        device = with_segments(index)
        device.add_trace(traces.get(index, ()), progress)
        device.rewind()
        if not could_have_begun(device):
            device = with_segments(index)
            left_out.add(index)
        if len(device) or segments[index]:
            devices[index] = device
    return devices, left_out


def _listed(items: object) -> Sequence[Any]:
    if not isinstance(items, list | tuple):
        raise TypeError(f"expected a list, but found a {type(items).__name__}")
    return items


def _annotations(snapshot: Mapping[str, Any], start_ns: int) -> list[tuple[int, str, Edge]]:
    """What `record_function` marked, such as optimiser steps, from the trace's start on."""
    found = [
        (time_ns, text(entry["name"]), Edge.END if entry.get("stage") == "END" else Edge.BEGIN)
        for entry in _listed(snapshot.get("external_annotations") or [])
        if start_ns <= (time_ns := operator.index(entry["time_us"]) * 1000) < 2**63
        and entry.get("name")
    ]
    return sorted(found, key=operator.itemgetter(0))


def _doubts(device: TraceDevice, player: TracePlayer, left_out: bool) -> dict[str, tuple[str, ...]]:
    notes: list[str] = []
    estimates: list[str] = []
    overstated = device.lacks_starts and len(device) > 0
    if device.lacks_ends or device.lacks_starts or left_out:
        doubt = "estimates" if overstated else "lower bounds"
        notes.append(
            f"the trace lacks some events (as with skip_actions), so the peaks are {doubt}"
        )
    elif not len(device):
        notes.append(
            "the snapshot has no history, only the state at one moment, so the peaks are lower "
            "bounds. To get a history, call torch.cuda.memory._record_memory_history() before the "
            "work"
        )
    elif not player.began_empty:
        notes.append(
            "the trace starts in mid-run, so the peaks are lower bounds and the counts are from "
            "there. For all of it, start recording earlier or raise max_entries"
        )
    lower_bounds = PEAKS if notes and not overstated else ()
    if overstated:
        estimates += PEAKS
    elif player.guessed:
        estimates.append("peak_in_use_bytes")
        notes.append(
            "the peak in use is an estimate, since the trace does not fix every block's size"
        )
    if not device.knows_requested:
        estimates += REQUESTED
        notes.append("requested bytes are an estimate, since some blocks give only their size")
    return {
        "notes": tuple(notes),
        "unknown": () if len(device) else COUNTS,
        "estimates": tuple(dict.fromkeys(estimates)),
        "lower_bounds": lower_bounds,
    }
