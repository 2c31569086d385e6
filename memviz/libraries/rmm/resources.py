"""What a chain of RMM's resources tells of itself, with no call to CUDA."""

from collections.abc import Iterator
from typing import Any, NamedTuple

# The resources that pass each request on unchanged.
_ADAPTORS = [
    f"{name}ResourceAdaptor"
    for name in ("Statistics", "Tracking", "Logging", "Limiting", "FailureCallback", "Prefetch")
]
_DIRECT = ("CudaMemoryResource", "ManagedMemoryResource", "SystemMemoryResource")
_RESIDENT = ("CudaMemoryResource", "CudaAsyncMemoryResource", "CudaAsyncViewMemoryResource")


def chain(resource: Any) -> Iterator[Any]:
    """From the top down."""
    while resource is not None:
        yield resource
        resource = resource.get_upstream() if hasattr(resource, "get_upstream") else None


def is_a(resource: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(resource).__mro__)


class Shape(NamedTuple):
    pool: Any
    """The one that reserves from the device, if it tells how much."""
    is_direct: bool
    """It reserves just what is asked of it."""
    resident: bool

    @classmethod
    def of(cls, resource: Any) -> "Shape":
        *above, bottom = [link for link in chain(resource) if not is_a(link, *_ADAPTORS)]
        direct = is_a(bottom, *_DIRECT)
        pool = above[-1] if above and is_a(above[-1], "PoolMemoryResource") else None
        return cls(pool, direct and not above, is_a(bottom, *_RESIDENT))


def limit_of(resource: Any) -> int:
    limiters = [link for link in chain(resource) if is_a(link, "LimitingResourceAdaptor")]
    return min((limiter.get_allocation_limit() for limiter in limiters), default=0)


def most_counted(resource: Any) -> int:
    """The bytes in use by the user's own statistics adaptor, which may be older than ours."""
    for link in chain(resource):
        if is_a(link, "StatisticsResourceAdaptor"):
            return int(link.allocation_counts.current_bytes)
        if not is_a(link, *_ADAPTORS):
            break
    return 0
