"""What the owner of a pool can really change it to."""

from memviz.allocators.arena import arena_spec
from memviz.analysis.case import Case
from memviz.whatif.models import Model, model_of

_OF_PYTORCH = (
    "expandable_segments:True",
    "",
    *(f"roundup_power2_divisions:{divisions}" for divisions in (4, 2, 8, 16)),
    *(f"max_split_size_mb:{megabytes}" for megabytes in (128, 512, 32)),
)


def options_for(case: Case, floor_bytes: int) -> list[Model]:
    """If two do about equally well, the earlier one should be advised."""
    if case.is_pytorch:
        settings = _OF_PYTORCH[case.is_on_windows :]
        return [model_of(f"pytorch:{text}".removesuffix(":")) for text in settings]
    arenas = dict.fromkeys(_roughly(floor_bytes * tenths // 10) for tenths in (11, 10, 13))
    specs = [*map(arena_spec, arenas), "arena", "cupy"]
    if not case.pool.counters.limit_bytes:  # a BucketPool could not keep to it
        specs += ["bucket:round", "bucket:page", "bucket"]
    if case.pool.keyed_buckets is not None:
        specs.sort(key=lambda spec: not spec.startswith("bucket"))
    return list(dict.fromkeys(map(model_of, [*specs, "direct"])))


def _roughly(nbytes: int) -> int:
    """Rounds up to a round size, by no more than a sixteenth."""
    step = max(1 << max(nbytes.bit_length() - 5, 0), 1024)
    return max(nbytes + -nbytes % step, step)
