"""The rows of a forecast: sizes that were run, and sizes that are predicted."""

from dataclasses import dataclass
from typing import Self

from memviz.model.readings import PoolReading


@dataclass(frozen=True)
class MeasuredRun:
    size: int
    fits: bool
    peak_requested_bytes: int | None = None
    """Both peaks are None for a run that ran out of memory."""
    peak_reserved_bytes: int | None = None

    @classmethod
    def of(cls, size: int, pool: PoolReading) -> Self:
        return cls(
            size, True, pool.counters.peak_requested_bytes, pool.counters.peak_reserved_bytes
        )


@dataclass(frozen=True)
class SizePrediction:
    size: int
    peak_requested_bytes: int
    peak_reserved_bytes: int
    low_bytes: int
    high_bytes: int
    """`low_bytes` and `high_bytes` are the range of the peak reserved."""
    fits: bool | None
    """Whether the high bound is within the capacity. None without one."""
    roles: dict[str, int]
    """The bytes of each role, which add up to the peak requested."""
