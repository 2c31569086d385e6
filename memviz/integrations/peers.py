"""The other ranks' peaks, by way of the process group's key-value store.

This is not a collective call: a rank that has not published its peak is left out, not waited for.
"""

import sys
from contextlib import suppress

MOST_RANKS_NAMED = 64

_KEY = "memviz/peak/{}"
_heard_from: set[int] = set()


def peaks_of_all_ranks(own_bytes: int | None) -> dict[str, int]:
    """Publishes this rank's peak. Returns all peaks on rank 0, which logs, and none elsewhere."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return {}
    store, rank = distributed.distributed_c10d._get_default_store(), distributed.get_rank()
    with suppress(RuntimeError):  # the store has gone, and the job is about to hear of that
        if own_bytes is not None:
            store.set(_KEY.format(rank), str(own_bytes))
        ranks = range(distributed.get_world_size())
        if rank == 0 and len(ranks) > 1:
            if not store.check([_KEY.format(n) for n in _heard_from] or [_KEY.format(0)]):
                _heard_from.clear()  # the process group has been replaced
            _heard_from.update(
                n for n in ranks if n not in _heard_from and store.check([_KEY.format(n)])
            )
            known = sorted(_heard_from)
            peaks = list(map(int, store.multi_get([_KEY.format(n) for n in known])))
            named = {
                f"rank_{n}": peak
                for n, peak in zip(known, peaks, strict=True)
                if n < MOST_RANKS_NAMED
            }
            return named | ({"highest_rank": max(peaks)} if peaks else {})
    return {}
