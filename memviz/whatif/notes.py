"""What a reader must know to trust a prediction."""

from collections.abc import Iterator

from memviz.model.units import counted, format_bytes
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

OTHER_SIZES = (
    "These are predictions from the recorded requests. Libraries such as cuDNN may ask for other "
    "sizes when other amounts are free."
)
PAST_THE_CAP = (
    "PyTorch checks a cap before it rounds up to whole pages, so a fit can reserve a little more."
)

# Those of PyTorch's settings that change nothing in its pool on the device.
_WITHOUT_EFFECT = ("pinned_", "backend", "release_lock_on_cudamalloc")


def notes_on(workload: PoolWorkload, room: PoolCapacity, was_given: bool) -> Iterator[str]:
    yield _check(workload)
    unmodelled = [k for k in workload.recorded.other_options if not k.startswith(_WITHOUT_EFFECT)]
    if unmodelled:
        yield f"The run used {', '.join(unmodelled)}, which no replay models."
    if calls := len(workload.recorded.calls):
        yield (
            f"The program changed PyTorch's settings {counted(calls, 'time')}. Each replay starts "
            "with the settings shown, and then makes the same changes."
        )
    if workload.recorded.no_split_pools:
        yield "The run has a MemPool with no_split, and so has each replay of PyTorch's allocator."
    yield from _history(workload)
    if workload.needed_bytes is not None:
        yield (
            "The run ends in a failure. So a fit shows only that the failing request would have "
            "been met, and not the rest of the job."
        )
    if survived := workload.failures - (workload.needed_bytes is not None):
        what = "Each replay tries those too, but a candidate can fail them and still fit."
        if room.capacity_bytes is None:
            what = "With no capacity, those are left out."
        yield f"The run recovered from {counted(survived, 'failed request')}. {what}"
    if room.capacity_bytes is not None and not was_given:
        yield _capacity(workload, room)
    yield _outside(workload)


def _check(workload: PoolWorkload) -> str:
    model, truth = workload.recorded.model, workload.requests.peak_reserved_bytes
    if "peak_reserved_bytes" in workload.pool.estimates:
        return "The run's own peak is only an estimate, so the error is unknown."
    if model is None or workload.check is None or truth is None:
        peak = f" It reserved {workload.scale.format(truth)} at its peak." if truth else ""
        return f"memviz has no model of {workload.pool.name} itself, so the error is unknown.{peak}"
    settings = "its likely settings" if workload.recorded.is_assumed else "its own settings"
    gives = "to the byte"
    if error := workload.error_bytes:
        gives = f"as {format_bytes(abs(error))} {'more' if error > 0 else 'less'}"
    text = (
        f'"Error" checks the replay: with {settings}, the run replays its recorded peak of '
        f"{workload.scale.format(truth)} {gives}."
    )
    if workload.needed_bytes is not None and workload.check.fits:
        text += " The replay does not fail as the run did, so the free memory may have changed."
    if not workload.check.got_to_the_end:
        text += ' The replay fails on a request that the run met, so any "fits" may be wrong.'
    return text


def _history(workload: PoolWorkload) -> Iterator[str]:
    requests = workload.requests
    if requests.is_partial:
        live = format_bytes(sum(block.requested_bytes for block in requests.blocks))
        cache = "They all start with an empty cache"
        if workload.recorded.model is not None and requests.knows_segments:
            cache = "The recorded allocator gets its segments too, and the others an empty cache"
        yield (
            f"The trace starts in mid-run, so replays start from its reconstructed state, with "
            f"{live} live. {cache}. What came before may have needed more."
        )
    if requests.unseen_bytes:
        unseen = format_bytes(requests.unseen_bytes)
        yield f"{unseen} from before the watch is replayed as one block."
    if requests.gaps:
        yield (
            f"The history has {counted(requests.gaps, 'gap')}, so the requests made then are "
            "missing, except for blocks that were still live afterwards."
        )
    elif workload.pool.counters.unseen_bytes and not workload.pool.polled:
        yield "Some requests bypassed memviz, so they are missing."


def _capacity(workload: PoolWorkload, room: PoolCapacity) -> str:
    if room.below_bytes is None:
        source = "the run's own cap" if room.is_a_cap else "what the device had room for"
        return f"The capacity shown is {source}."
    return (
        "The run hit a limit that was not recorded. The limit was at least the capacity shown, and "
        f"below {workload.scale.format(room.below_bytes)}. If you know it, give it as the capacity."
    )


def outside_bytes(workload: PoolWorkload) -> int | None:
    gpu, contexts = workload.case.gpu, workload.case.evidence.contexts
    known = [gpu.outside_bytes if gpu else None, *(context.outside_bytes for context in contexts)]
    return max((nbytes for nbytes in known if nbytes is not None), default=None)


def _outside(workload: PoolWorkload) -> str:
    text, pool = "Capacity is what this pool may reserve.", workload.pool
    others = [
        f"{format_bytes(other.counters.peak_reserved_bytes)} in {other.name}"
        for other in workload.case.reading.pools
        if other.device == pool.device and other is not pool and not other.on_upstream
        if other.counters.peak_reserved_bytes
    ]
    if (outside := outside_bytes(workload)) is not None:
        others.insert(0, f"{format_bytes(outside)} outside the pools")
    if others:
        text += f" The process also had up to {', '.join(others[:5])}."
    if outside is None and pool.device.startswith("cuda"):
        text += " The GPU must also hold the CUDA context and the like, which were not recorded."
    return text
