"""A statistics adaptor of ours over one of the user's resources."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from memviz.capture.source import is_at_least


class Counts(NamedTuple):
    """What is live may be negative: PyTorch frees through whichever resource is current then."""

    live_bytes: int = 0
    live_blocks: int = 0
    total_bytes: int = 0
    total_blocks: int = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(sum, zip(self, other, strict=True)))


def _counts_of(adaptor: Any) -> tuple[Counts, int]:
    c = adaptor.allocation_counts
    return Counts(c.current_bytes, c.current_count, c.total_bytes, c.total_count), c.peak_bytes


@functools.cache
def _adaptor_class(base: Any) -> Any:
    def __del__(self: Any, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.cover.last = _counts_of(self)

    return type(base.__name__, (base,), {"__del__": __del__})


def buffers_own_their_resource(version: str) -> bool:
    return is_at_least(version, 26, 8)


class Cover:
    """Once it is no longer current, it must not keep the user's pool alive. But in older RMM,
    C++ code has only a pointer to it, so it is held until nothing else has the resource."""

    def __init__(self, rmm: Any, resource: Any, on_failure: Callable[[int], bool]) -> None:
        below = rmm.mr.FailureCallbackResourceAdaptor(resource, on_failure)
        self._held = _adaptor_class(rmm.mr.StatisticsResourceAdaptor)(below)
        self._held.cover = self
        self.adaptor: Callable[[], Any] = weakref.ref(self._held)
        self._must_be_held = not buffers_own_their_resource(rmm.__version__)
        self.last = (Counts(), 0)

    def resource(self) -> Any:
        adaptor = self.adaptor()
        return None if adaptor is None else adaptor.get_upstream().get_upstream()

    def read(self) -> tuple[Counts, int]:
        """Its counts, and its peak."""
        adaptor = self.adaptor()
        return self.last if adaptor is None else _counts_of(adaptor)

    @property
    def is_held(self) -> bool:
        return self._held is not None

    @property
    def has_buffers(self) -> bool:
        """Whether RMM's Python buffers still refer to it. Valid only if it is not current."""
        return self.adaptor() is not None and sys.getrefcount(self.adaptor()) > 1 + self.is_held

    def hold(self) -> Any:
        self._held = self.adaptor()
        return self._held

    def let_go(self, *, afresh: bool = False) -> None:
        """`afresh` is for `reinitialize()`, after which no one may use an earlier resource."""
        if self._must_be_held and self._held is not None:
            has_other_holders = sys.getrefcount(self.resource()) > 2
            if self.read()[0].live_blocks > 0 or (has_other_holders and not afresh):
                return
        self._held = None
