"""What findings, replays and messages know of CuPy."""

import re
from dataclasses import replace

from memviz.libraries.cupy.arrays import READER
from memviz.model.culprits import KV_CACHE, Culprit
from memviz.model.traits import FailedRequest, Library, Traits
from memviz.model.units import MiB


def _read_error(message: str) -> FailedRequest | None:
    found = re.match(r"Out of memory allocating ([\d,]+) bytes", message)
    return FailedRequest(None, int(found[1].replace(",", ""))) if found else None


_FFT_PLANS = Culprit(
    "fft_plans",
    "cached FFT plans",
    {
        "": "on each thread that runs FFTs, bound the cache with "
        "cupy.fft.config.get_plan_cache().set_size(1), or empty it with its clear()"
    },
)
_ANY = Traits(
    slack_bytes=4 * MiB,
    holds_fft_plans=True,
    culprits=(KV_CACHE, _FFT_PLANS),
    flushes_before_failing=True,
    tells_limit="only its own",
    release_call="its free_all_blocks()",
    cap_call="set_limit, or CUPY_GPU_MEMORY_LIMIT",
    turn_off_call="cupy.cuda.set_allocator(None)",
)
_POOL = replace(_ANY, replay_model="cupy")

LIBRARY = Library(
    "cupy",
    "cupy",
    {
        "cupy": replace(_POOL, release_call="cupy.get_default_memory_pool().free_all_blocks()"),
        r"cupy-\d+": _POOL,
        "cupy-pinned": replace(
            _ANY,
            rounds_to_powers_of_two=True,
            turn_off_call="cupy.cuda.set_pinned_memory_allocator(None)",
        ),
        "cupy-.*": _ANY,
    },
    read_error=_read_error,
    array_reader=READER,
)
