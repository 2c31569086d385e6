"""The parts of a what-if's result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memviz import Recording


@dataclass(frozen=True)
class Candidate:
    """What a replay predicts of one allocator on one device. None means unknown."""

    allocator: str
    device: str
    peak_reserved_bytes: int
    """If it does not fit, this is the peak before the request that fails."""
    fits: bool
    waste_bytes: int | None
    """The peak reserved minus the peak requested. None if it does not fit."""
    driver_calls: int
    flushes: int
    """How often it released its cache to get room. The program's own calls are not counted."""
    failed_request_bytes: int | None
    failed_site: str | None
    smallest_capacity_bytes: int | None
    is_smallest_capacity: bool
    """If not, the search stopped early, and a smaller one may fit too."""
    safe_capacity_bytes: int | None
    """It fits in this capacity and in every larger one."""
    recorded_failures_met: int
    """How many of the requests that failed in the run it would have met."""
    replay_error_bytes: int | None
    """How far a replay of the recorded allocator is from its recorded peak, as in `Baseline`."""
    is_recorded: bool
    _open: Callable[[], "Recording"] = field(repr=False, compare=False)

    def open(self) -> "Recording":
        """The replay as a run, with `show()`, `summary()`, `breakdown()` and `save()`."""
        return self._open()


@dataclass(frozen=True)
class Baseline:
    """The recorded run on one device, and how well a replay of its own allocator matches it."""

    device: str
    allocator: str | None
    """None where memviz has no model of it."""
    recorded_peak_reserved_bytes: int | None
    replayed_peak_reserved_bytes: int | None
    replay_error_bytes: int | None
    cold_peak_reserved_bytes: int | None
    """If the trace starts in mid-run, its peak from an empty cache, as other candidates start."""
    floor_bytes: int
    """The peak requested. No allocator can do with less."""
    capacity_bytes: int | None
    """What each candidate may reserve. None is no limit."""
    outside_bytes: int | None
    requests: int
    starts_in_mid_run: bool
    ends_in_failure: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Advice:
    allocator: str
    line: str
    where: str
    saving_bytes: int | None
    """None where the recorded allocator does not fit, and this one does."""
