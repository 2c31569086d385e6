"""The run as a whole: its devices, marks, cells and findings."""

import time
from array import array
from collections.abc import Mapping, Sequence

from memviz.analysis.devices import DeviceSummary, summarize_devices, why_unknown
from memviz.analysis.finding import Finding
from memviz.model.readings import OPTIMIZER_STEP, PYTORCHS_STEP, Cell, PoolReading, Reading
from memviz.views.state.part import Part, seconds

MAX_MARKS, MAX_FINDINGS = 200, 20

# A snapshot has PyTorch's own annotations of each step.
_STEPS, _ZERO_GRAD = (OPTIMIZER_STEP, PYTORCHS_STEP), "Optimizer.zero_grad#"


def run_part(
    reading: Reading, label: str | None, cells: Sequence[Cell], slots: dict[int, int]
) -> Part:
    """Only figures that are final have a `label`. `slots` has the place of each pool shown."""
    start_ns = reading.start_ns
    marks = [mark for mark in reading.marks if not mark.name.startswith((*_STEPS, _ZERO_GRAD))]
    steps = [seconds(m.time_ns, start_ns) for m in reading.marks if m.name.startswith(_STEPS)]
    return {
        "running": label is None,
        "status": label or "live",
        "notes": list(reading.remarks.notes),
        "timed": reading.remarks.timed,
        "time": seconds(reading.time_ns, start_ns),
        "clock": time.time() if label is None else 0,
        "devices": list(map(_device, summarize_devices(reading.pools, reading.gpus))),
        "slots": [slots[number] for number in sorted(slots)],
        "more_pools": max(sum(map(is_shown, reading.pools)) - len(slots), 0),
        "marks": [
            {"time": seconds(mark.time_ns, start_ns), "name": mark.name}
            for mark in marks[-MAX_MARKS:]
        ],
        "steps": array("d", steps).tobytes(),
        "cells": [
            [number, seconds(max(start, start_ns), start_ns), end and seconds(end, start_ns)]
            for number, start, end in cells[-MAX_MARKS:]
        ],
    }


def is_shown(pool: PoolReading) -> bool:
    return not pool.is_replaced or pool.counters.failures > 0


def _device(device: DeviceSummary) -> Part:
    """With a capacity, the parts add up to it. None is unknown."""
    in_use, reserved = device.in_use_bytes, device.reserved_bytes
    cached = None if in_use is None or reserved is None else max(reserved - in_use, 0)
    parts = {"in use": in_use, "cached": cached}
    if device.capacity_bytes is not None:
        parts = _whole_gpu(device, cached or 0)
    elif device.device.startswith("cuda"):
        parts |= {"outside the pools": None, "free": None}
    return {
        "device": device.device,
        "capacity": device.capacity_bytes,
        "parts": [list(pair) for pair in parts.items()],
        "note": why_unknown(device),
    }


def _whole_gpu(gpu: DeviceSummary, cached: int) -> dict[str, int | None]:
    parts = {"other processes": gpu.other_processes_bytes, "free": gpu.free_bytes}
    if gpu.outside_bytes is None:
        parts = {"this process": gpu.process_bytes, **parts}
    else:
        pooled = (gpu.process_bytes or 0) - gpu.outside_bytes
        cached = min(cached, pooled)
        ours = {"in use": pooled - cached, "cached": cached, "outside the pools": gpu.outside_bytes}
        parts = {**ours, **parts}
    if None in parts.values():
        used = (gpu.capacity_bytes or 0) - (gpu.free_bytes or 0)
        parts = {"all processes": used, "free": gpu.free_bytes}
    return parts


def findings_part(findings: Sequence[Finding], failed: Mapping[object, int]) -> Part:
    """`failed` has the stack of the last request that failed, by its pool, device and site."""
    return {
        "findings": [
            {
                "kind": finding.kind.replace("_", " "),
                "lines": finding.message.split("\n"),
                "pool": finding.pool,
                "device": finding.device,
                "site": finding.site,
                "cause": finding.cause,
                "stack": failed.get((finding.pool, finding.device, finding.site))
                if finding.kind in ("out_of_memory", "recovered")
                else None,
            }
            for finding in findings[:MAX_FINDINGS]
        ],
        "more": max(len(findings) - MAX_FINDINGS, 0),
    }
