"""Why a request ran out of memory, judged by the pool's state at that moment."""

import dataclasses
from collections.abc import Iterator
from typing import Literal, NamedTuple

from memviz.analysis.findings.finding import (
    Case,
    Finding,
    Fix,
    Goal,
    as_site,
    at,
    listed,
    release_call,
)
from memviz.analysis.findings.roles import lever, roles_at
from memviz.analysis.phases import FORWARD
from memviz.core.evidence import Neighbour, Scene
from memviz.core.units import MOST_BYTES, counted, format_bytes

# A program that gets so far after a failure has got over it.
ALLOCATIONS_TO_RECOVER, STEPS_TO_RECOVER = 20, 3
ALLOCATIONS_TO_FORGET = 100


class Verdict(NamedTuple):
    cause: Literal["full", "fragmentation"]
    capped: bool | None
    room_bytes: int
    """What the pool could still have reserved."""


def find(case: Case) -> Iterator[Finding]:
    if fatal := fatal_failure(case):
        yield explain(case, fatal)
    if recovered := [s for s in _scenes(case) if _was_recovered(case, s) and not s.is_earlier]:
        yield _recovered(case, recovered)


def fatal_failure(case: Case) -> Scene | None:
    """Of failures in a row that nothing came of, the last is the one that ended the work."""
    return next((s for s in reversed(_scenes(case)) if not _was_recovered(case, s)), None)


def _scenes(case: Case) -> tuple[Scene, ...]:
    return case.evidence.scenes or _scene_from_counters(case)


def _scene_from_counters(case: Case) -> tuple[Scene, ...]:
    """For a recording that has no scenes."""
    c = case.pool.counters
    raw = {name: getattr(c, f"failure_{name}") for name in ("stack", "is_rounded")}
    for name in ("requested", "device_free", "in_use", "reserved"):
        raw[f"{name}_bytes"] = getattr(c, f"failure_{name}_bytes")
    raw |= {"time_ns": c.failure_ns, "repeats": c.failures, "allocations": c.allocations}
    raw |= {"peak_reserved_bytes": c.peak_reserved_bytes, "limit_bytes": c.limit_bytes}
    raw |= {"unattributed_reserved_bytes": 0, "survey": None}
    return (Scene.from_ledger(raw),) if c.failure_ns and c.failures else ()


def _was_recovered(case: Case, scene: Scene) -> bool:
    """It was if its own line went on to get a smaller block, or the program went on for a while."""
    later, label = case.pool.counters.allocations - scene.allocations, case.label(scene.stack)
    if scene.is_earlier:
        return later >= ALLOCATIONS_TO_FORGET
    if scene.was_uncaught:
        return False
    steps = sum(mark.time_ns > scene.time_ns for mark in case.reading.marks)
    if later >= ALLOCATIONS_TO_RECOVER or min(later, steps) >= STEPS_TO_RECOVER:
        return True
    later_bytes = sum(row.allocated_bytes for row in case.pool.stacks) - scene.allocated_bytes
    return later_bytes >= (scene.requested_bytes or 0) / 64 and any(
        activity.last_count > scene.allocations and case.label(stack) == label
        for stack, activity in case.evidence.activity.items()
    )


def _recovered(case: Case, scenes: list[Scene]) -> Finding:
    count, last = sum(scene.repeats for scene in scenes), scenes[-1]
    size, label = last.requested_bytes or 0, case.label(last.stack)
    return case.finding(
        "recovered",
        label,
        0,
        f"{counted(count, 'request')} to {case.place} failed, and the program went on. "
        f"{'The last' if count > 1 else 'It'} was for {format_bytes(size)}{at(label)}, with "
        f"{format_bytes(last.in_use_bytes)} in use and "
        f"{format_bytes(last.reserved_bytes - last.in_use_bytes)} cached.",
        "If a library was probing for memory, as cuDNN and batch size finders do, all is well.",
        failures=count,
        requested_bytes=size,
    )


def _segment_for(case: Case, scene: Scene) -> int:
    size = scene.requested_bytes or 0
    if not case.is_pytorch or scene.is_rounded:
        return size
    if (settings := case.pytorch_settings).expandable_segments:
        return max(size + -size % settings.page_bytes(size), settings.page_bytes(1))
    return settings.segment_bytes(min(size, MOST_BYTES))


def judge(case: Case, scene: Scene) -> Verdict:
    free, limit, reserved = scene.device_free_bytes, scene.limit_bytes, scene.reserved_bytes
    segment, cached = _segment_for(case, scene), reserved - scene.in_use_bytes
    capped = None if free is None or scene.requested_bytes is None else free >= segment
    if limit and reserved + segment > limit:
        capped = capped is not False
    elif (case.is_cupy and capped is None) or (
        case.pool.name not in ("pytorch", "rmm") and not case.is_cupy
    ):
        capped = False
    room = free or 0
    if capped:
        room = max((limit or scene.peak_reserved_bytes) - reserved, 0)
    if scene.requested_bytes is None:
        stranded = scene.survey.stranded_bytes if scene.survey else 0
        return Verdict("fragmentation" if stranded > reserved / 4 else "full", capped, room)
    would_cover = cached > 0 and cached + room >= scene.requested_bytes
    return Verdict("fragmentation" if would_cover else "full", capped, room)


def explain(case: Case, scene: Scene) -> Finding:
    verdict, survey, label = judge(case, scene), scene.survey, case.label(scene.stack)
    knows_layout = survey is not None and not scene.unattributed_reserved_bytes
    layout = survey if knows_layout and case.pool.detail == "segments" else None
    tell = _fragmented if verdict.cause == "fragmentation" else _full
    evidence, fix = tell(case, scene, verdict)
    finding = case.finding(
        "out_of_memory",
        label,
        max(scene.requested_bytes or 0, scene.reserved_bytes),
        _headline(case, scene, verdict),
        _state(case, scene, knows_layout=layout is not None),
        *evidence,
        f"Fix: {fix.text}.",
        requested_bytes=scene.requested_bytes,
        in_use_bytes=scene.in_use_bytes,
        reserved_bytes=None if "reserved_bytes" in case.pool.unknown else scene.reserved_bytes,
        releasable_bytes=layout.releasable_bytes if layout else None,
        stranded_bytes=layout.stranded_bytes if layout else None,
        largest_free_bytes=layout.largest_free_bytes if layout else None,
        device_free_bytes=scene.device_free_bytes,
        limit_bytes=scene.limit_bytes or None,
        predicted_saving_bytes=fix.saving_bytes,
    )
    return dataclasses.replace(finding, cause=verdict.cause, capped=verdict.capped)


def _exceeds_the_device(case: Case, scene: Scene, verdict: Verdict) -> bool:
    request = scene.requested_bytes or 0
    could_have = scene.reserved_bytes + verdict.room_bytes + sum(n for _, n in _others(scene))
    if scene.device_free_bytes is None:
        could_have = case.pool.capacity_bytes or 2**40  # not known, so only the absurd
    return request >= could_have and not verdict.capped


def _headline(case: Case, scene: Scene, verdict: Verdict) -> str:
    request = "a request"
    if scene.requested_bytes is not None:
        request = "a segment of " * scene.is_rounded + format_bytes(scene.requested_bytes)
    where = " before the watch began" if scene.is_earlier else at(case.label(scene.stack))
    if verdict.cause == "fragmentation":
        why = "enough was cached, but not in one piece"
    elif _exceeds_the_device(case, scene, verdict):
        why = "it could never have fitted"
    else:
        is_device = not verdict.capped and scene.device_free_bytes is not None
        why = f"the {'device' if is_device else 'pool'} was full"
    cap = (
        f", at its cap of {format_bytes(scene.limit_bytes)}" if scene.limit_bytes else ", at a cap"
    )
    return f"{case.place} could not give {request}{where}: {why}{cap * bool(verdict.capped)}."


def _state(case: Case, scene: Scene, *, knows_layout: bool) -> str:
    when = "When the watch began" if scene.is_earlier else "At that moment"
    parts = [f"{format_bytes(scene.in_use_bytes)} in use"]
    if knows_layout and scene.survey is not None:
        parts.append(f"{format_bytes(scene.survey.releasable_bytes)} releasable")
        parts.append(f"{format_bytes(scene.survey.stranded_bytes)} stranded")
        if scene.survey.private_bytes:
            parts.append(f"{format_bytes(scene.survey.private_bytes)} cached in private pools")
        parts.append(f"largest free block {format_bytes(scene.survey.largest_free_bytes)}")
    elif "reserved_bytes" not in case.pool.unknown and case.pool.detail != "blocks":
        parts.append(f"{format_bytes(scene.reserved_bytes - scene.in_use_bytes)} cached")
    if scene.device_free_bytes is not None:
        parts.append(f"{format_bytes(scene.device_free_bytes)} free on the device")
    return f"{when}: {', '.join(parts)}."


def _lines(case: Case, scene: Scene, field: str) -> list[tuple[str, int]]:
    holdings = scene.survey.holdings if scene.survey else ()
    found = case.by_site((row.stack, getattr(row, field)) for row in holdings)
    return found if any(as_site(label) for label, _ in found) else []


def _fragmented(case: Case, scene: Scene, verdict: Verdict) -> tuple[list[str], Fix]:
    lines, survey, pins = [], scene.survey, _lines(case, scene, "pinned_bytes")
    if survey and pins:
        lines.append(
            f"Live blocks pin {counted(survey.pinned_segments, 'segment')}. "
            f"Stranded by: {listed(pins)}."
        )
    elif scene.holders:
        lines.append(f"Held most by: {listed(scene.holders)}.")
    if survey and survey.releasable_bytes > survey.stranded_bytes:
        return lines, Fix(f"call {case.release_call} first: this pool does not release by itself")
    if survey and survey.private_bytes > survey.stranded_bytes:
        return lines, Fix(
            "let CUDA graphs share one pool, or delete those that you no longer replay"
        )
    return lines, unpinning(case, pins, "failure")


def unpinning(case: Case, pins: list[tuple[str, int]], goal: Goal) -> Fix:
    line = next((label for label, _ in pins if as_site(label)), None)
    blocks = f"the long-lived blocks{at(line) if line else ''}"
    by_hand = f"make {blocks} before the large ones, or free them sooner"
    if any(
        case.label(r.stack) == line and case.phase(r.stack) == FORWARD for r in case.pool.stacks
    ):
        by_hand = "pad inputs to a few sizes"
    return case.fix(goal, by_hand)


def _full(case: Case, scene: Scene, verdict: Verdict) -> tuple[list[str], Fix]:
    lines, request = [], scene.requested_bytes or 0
    if held := list(scene.holders) or _lines(case, scene, "in_use_bytes"):
        lines.append(f"Held most by: {listed(held)}.")
    if roles := roles_at(case, scene):
        lines.append(f"That is{' about' * (not scene.roles)}: {listed(roles, 5)}.")
    others = _others(scene)
    if others and not verdict.capped:
        lines.append(f"Also on the device: {listed(others, 5)}.")

    short = request - verdict.room_bytes - (scene.reserved_bytes - scene.in_use_bytes)
    if _exceeds_the_device(case, scene, verdict):
        return lines, Fix("this one request is more than the device has, so check its shape")
    if not verdict.capped and (fix := _making_room(scene, short)):
        return lines, Fix(fix)
    fix = (
        lever(case, scene, roles) if roles else "free some of that sooner, or work in smaller parts"
    )
    if verdict.capped:
        fix += f". Or raise the cap{_cap_call(case)}, since the device has room"
    return lines, Fix(fix)


def _cap_call(case: Case) -> str:
    if case.is_pytorch:
        return " (torch.cuda.set_per_process_memory_fraction)"
    return " (set_limit, or CUPY_GPU_MEMORY_LIMIT)" if case.is_cupy else ""


def _cached(neighbour: Neighbour) -> int:
    return neighbour.reserved_bytes - neighbour.in_use_bytes


def _others(scene: Scene) -> list[tuple[str, int]]:
    parts = [
        (f"{pool.name} ({format_bytes(_cached(pool))} of it cached)", pool.reserved_bytes)
        for pool in scene.neighbours
    ]
    parts.append(("outside the pools", scene.outside_bytes or 0))
    parts.append(("other processes", scene.other_processes_bytes or 0))
    return sorted((part for part in parts if part[1]), key=lambda part: -part[1])


def _making_room(scene: Scene, short: int) -> str | None:
    """Where what fills the device is not this pool's own blocks."""
    idle = max(scene.neighbours, key=_cached, default=None)
    if idle is not None and _cached(idle) >= max(short, 1):
        return (
            f"the cache of {idle.name} holds what this needs. Call {release_call(idle.name)} "
            "before this line, or have both libraries share one pool"
        )
    others, outside = scene.other_processes_bytes or 0, scene.outside_bytes or 0
    busy = max(scene.neighbours, key=lambda pool: pool.in_use_bytes, default=None)
    largest = max(others, outside, busy.in_use_bytes if busy else 0)
    if largest < max(short, scene.in_use_bytes, 1):
        return None
    if largest == others:
        return "other processes fill the device. Stop them (nvidia-smi lists them), or use another"
    if busy is not None and largest == busy.in_use_bytes:
        return f"the blocks of {busy.name} fill the device, so free some of those first"
    return (
        "memory outside the pools fills the device. Look for a library with its own allocator, "
        "such as JAX, TensorFlow or NCCL"
    )
