"""What findings, replays and messages know of PyTorch."""

import re

from memviz.libraries.pytorch.arrays import READER
from memviz.libraries.pytorch.culprits import CULPRITS, FRAMEWORKS, LEVERS
from memviz.model.traits import FailedRequest, Library, Traits
from memviz.model.units import MiB, parse_size

_SIZE = r"([\d.]+(?: [KMGT]iB|(?= bytes)))(?: bytes)?"


def _read_error(message: str) -> FailedRequest | None:
    if (tried := re.search(f"Tried to allocate {_SIZE}", message)) is None:
        return None
    gpu, free = re.search(r"GPU (\d+)", message), re.search(f"{_SIZE} is free", message)
    sizes = (min(parse_size(found[1]), 2**62) if found else -1 for found in (tried, free))
    return FailedRequest(f"cuda:{gpu[1] if gpu else 0}", next(sizes), next(sizes), is_rounded=True)


_CACHING_ALLOCATOR = Traits(
    slack_bytes=64 * MiB,
    replay_model="pytorch",
    has_autograd=True,
    flushes_before_failing=True,
    tells_limit="to a watch",
    release_call="torch.cuda.empty_cache()",
    cap_call="torch.cuda.set_per_process_memory_fraction",
    how_to_get_events="Only the totals of {pool} were kept. A replay needs the native backend, "
    "and a watch with no warning that it can't track PyTorch.",
    reset_peak_call="torch.cuda.reset_peak_memory_stats()",
    frameworks=FRAMEWORKS,
    culprits=CULPRITS,
    levers=LEVERS,
)

LIBRARY = Library(
    "pytorch",
    "torch",
    {"pytorch": _CACHING_ALLOCATOR},
    read_error=_read_error,
    sigterm_setter="torch.utils.data._utils.signal_handling._set_worker_signal_handlers",
    array_reader=READER,
)
