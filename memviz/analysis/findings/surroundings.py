"""Findings that are not about a pool's own workings: the rest of the GPU, plans, and copies."""

from collections.abc import Callable, Iterator

from memviz.analysis.devices import summarize_devices
from memviz.analysis.findings.finding import Case, Finding, as_site, at
from memviz.core.readings import BufferReading, Reading
from memviz.core.sites import Stack
from memviz.core.units import MiB, format_bytes, format_duration

# A context with cuBLAS and cuDNN loaded takes up to about 1 GiB.
LEAST_OUTSIDE_BYTES = 1536 * MiB
LEAST_PLAN_BYTES = 16 * MiB
LEAST_BOUNCES = 3


def outside(reading: Reading) -> Iterator[Finding]:
    for gpu in summarize_devices(reading.pools, reading.gpus):
        ours, others = gpu.outside_bytes or 0, gpu.other_processes_bytes or 0
        lies_outside = ours >= max(LEAST_OUTSIDE_BYTES, (gpu.process_bytes or 0) / 4)
        is_shared = gpu.capacity_bytes is not None and others >= gpu.capacity_bytes / 2
        if not (lies_outside or is_shared):
            continue
        lines = [
            f"nvidia-smi shows far more on {gpu.device} than the pools' "
            f"{format_bytes(gpu.reserved_bytes)}: this process has "
            f"{format_bytes(gpu.outside_bytes)} outside them, and other processes have "
            f"{format_bytes(others)}.",
            "Fix: stop the other processes (nvidia-smi lists them), or use another GPU.",
        ]
        if lies_outside:
            lines[1] = (
                "Fix: the CUDA context explains up to about 1 GiB. For the rest, look for a "
                "library with its own allocator. JAX takes 75% of the GPU unless "
                "XLA_PYTHON_CLIENT_PREALLOCATE=false, and TensorFlow nearly all unless "
                "TF_FORCE_GPU_ALLOW_GROWTH=true."
            )
        figures = {"outside_bytes": gpu.outside_bytes, "other_processes_bytes": others}
        at_stake = ours * lies_outside + others * is_shared
        yield Finding("outside", "\n".join(lines), None, at_stake, None, gpu.device, figures)


def plan_cache(case: Case) -> Iterator[Finding]:
    held, in_use = case.pool.counters.plan_cache_bytes, case.pool.counters.in_use_bytes
    if held >= max(LEAST_PLAN_BYTES, in_use / 2):
        yield case.finding(
            "plan_cache",
            None,
            held,
            f"CuPy's FFT plan cache holds {format_bytes(held)} of the {format_bytes(in_use)} in "
            f"use in {case.place}, and no array owns it.",
            "Fix: on each thread that ran FFTs, call cupy.fft.config.get_plan_cache().clear(), or "
            "bound the cache with its set_memsize().",
            plan_cache_bytes=held,
        )


def _was_only_read(buffer: BufferReading) -> bool:
    return buffer.bounces.unchanged > 0 and not buffer.bounces.changed


def wasted_uploads(buffer: BufferReading) -> int:
    """0 unless it goes back and forth."""
    bounces = buffer.bounces
    count = bounces.after_lending if _was_only_read(buffer) else bounces.round_trips
    return count if count >= LEAST_BOUNCES and bounces.changed <= bounces.unchanged else 0


def ping_pong(reading: Reading, stack_of: Callable[[int], Stack]) -> Iterator[Finding]:
    for buffer in reading.buffers:
        if not (count := wasted_uploads(buffer)):
            continue
        bounces, only_read = buffer.bounces, _was_only_read(buffer)
        lent, uploaded = (
            stack_of(s).site.label for s in (bounces.host_stack, bounces.upload_stack)
        )
        wasted = count * buffer.nbytes
        lines = [
            f"The buffer {buffer.name} goes back and forth: mutable_cpu_data(){at(lent)} takes it "
            f"to the host, and it is uploaded again{at(uploaded)}, {count:,} times.",
            f"Those uploads moved {format_bytes(wasted)} in {format_duration(bounces.wasted_ns)}."
            + " Each that was checked had nothing new in it." * only_read,
            f"Fix: where you only read it, call cpu_data(){at(lent)}.",
        ]
        figures: dict[str, int | None] = {"uploads": count, "lost_ns": bounces.wasted_ns}
        message = "\n".join(lines)
        yield Finding("ping_pong", message, as_site(lent), wasted, None, buffer.device, figures)
