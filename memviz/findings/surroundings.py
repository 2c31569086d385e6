"""Findings that are not about a pool's own workings: the rest of the GPU, and FFT plans."""

import re
from collections.abc import Iterator, Sequence

from memviz.analysis.case import Case
from memviz.analysis.devices import summarize_devices
from memviz.analysis.finding import Finding, at
from memviz.findings.advisor import Advisor
from memviz.model.evidence import FailureContext, Survey
from memviz.model.readings import Reading
from memviz.model.units import MiB, format_bytes

# A context with cuBLAS and cuDNN loaded takes up to about 1 GiB.
LEAST_OUTSIDE_BYTES = 1536 * MiB
LEAST_PLAN_BYTES = 16 * MiB
LEAST_FFT_SIZES = 32

_MAKING_A_PLAN = r"/cupyx?/.*fft.*\.py:_get_cufft_plan_nd$"
_FFT = r"fft|stft"
# For the libraries that a run's notes say were imported: if most of the GPU is outside, and if not.
_OPAQUE = {
    "JAX": (
        "JAX takes 75% of the GPU at the start, so set XLA_PYTHON_CLIENT_PREALLOCATE=false",
        "JAX has its own pool, and jax.live_arrays() lists what is in it",
    ),
    "TensorFlow": (
        "TensorFlow takes nearly all of the GPU, so set TF_FORCE_GPU_ALLOW_GROWTH=true",
        "TensorFlow has its own pool, and tf.config.experimental.get_memory_info() tells of it",
    ),
}


def outside(reading: Reading, cases: Sequence[Case], advisor: Advisor) -> Iterator[Finding]:
    for gpu in summarize_devices(reading.pools, reading.gpus):
        ours, others = gpu.outside_bytes or 0, gpu.other_processes_bytes or 0
        lies_outside = ours >= max(LEAST_OUTSIDE_BYTES, (gpu.process_bytes or 0) / 4)
        is_shared = gpu.capacity_bytes is not None and others >= gpu.capacity_bytes / 2
        if not (lies_outside or is_shared):
            continue
        fix = "stop the other processes (nvidia-smi lists them), or use another GPU"
        if lies_outside:
            here = [case for case in cases if case.pool.device == gpu.device]
            fix = outside_advice(reading, here, advisor)
        message = (
            f"nvidia-smi shows far more on {gpu.device} than the pools' "
            f"{format_bytes(gpu.reserved_bytes)}, because this process has "
            f"{format_bytes(gpu.outside_bytes)} outside them and other processes have "
            f"{format_bytes(others)}.\nFix: {fix}."
        )
        figures = {"outside_bytes": gpu.outside_bytes, "other_processes_bytes": others}
        at_stake = ours * lies_outside + others * is_shared
        yield Finding("outside", message, None, at_stake, None, gpu.device, figures)


def outside_advice(reading: Reading, cases: Sequence[Case], advisor: Advisor) -> str:
    """Names only what the run is known to have used. The cases are of one device."""
    notes = " ".join(note for note in reading.remarks.notes if "can't see into" in note)
    has_most = any((gpu.outside_bytes or 0) > gpu.capacity_bytes / 2 for gpu in reading.gpus)
    suspects = [advice[not has_most] for name, advice in _OPAQUE.items() if name in notes]
    suspects += filter(None, (_cufft_plans(case, advisor) for case in cases if case.is_pytorch))
    return ". ".join(suspects) or (
        "the CUDA context explains up to about 1 GiB. To find the rest, watch nvidia-smi as each "
        "library that allocates for itself starts its work"
    )


def _cufft_plans(case: Case, advisor: Advisor) -> str | None:
    ffts = {
        stack
        for stack, row in case.rows.items()
        if row.allocations >= LEAST_FFT_SIZES
        and (
            case.passes_through(stack, _FFT)
            or re.search(_FFT, case.stack_of(stack).site.code or "")
        )
    }
    varying = (each for each in (advisor.varying_sizes(case) if ffts else ()) if each.stack in ffts)
    if (found := next((each for each in varying if each.sizes >= LEAST_FFT_SIZES), None)) is None:
        return None
    return f"the FFTs{at(case.label(found.stack))} came in many sizes, and {plan_cache_fix(case)}"


def plan_cache_fix(case: Case) -> str:
    fixes = culprit.fixes if (culprit := case.culprit("fft_plans")) else {"": "keep fewer plans"}
    return case.fix_among(fixes, device_number=case.pool.device.partition(":")[2])


def plan_bytes_at(case: Case, context: FailureContext) -> int:
    return context.plan_cache_bytes or _made_for_plans(case, context.survey)


def _made_for_plans(case: Case, survey: Survey | None) -> int:
    """For a recording that has no count of them. Only some plans show in the stacks."""
    rows = survey.holdings if survey and case.pool.traits.holds_fft_plans else ()
    return sum(
        row.in_use_bytes
        for row in rows
        if case.passes_through(row.stack, _MAKING_A_PLAN)
        and not case.passes_through(row.stack, ":get_fft_plan$")  # the caller's own, not cached
    )


def plan_cache(case: Case) -> Iterator[Finding]:
    counters = case.pool.counters
    held = counters.plan_cache_bytes or _made_for_plans(case, case.evidence.now)
    if held >= max(LEAST_PLAN_BYTES, counters.in_use_bytes / 2):
        yield case.finding(
            "plan_cache",
            None,
            held,
            f"CuPy's FFT plan cache holds {format_bytes(held)} of the "
            f"{format_bytes(counters.in_use_bytes)} in use, which no array owns ({case.place}).",
            f"Fix: {plan_cache_fix(case)}.",
            plan_cache_bytes=held,
        )
