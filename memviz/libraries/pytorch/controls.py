"""PyTorch's part of `libraries/controls.py`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def out_of_memory_error() -> type[BaseException]:
    error: type[BaseException] = sys.modules["torch"].cuda.OutOfMemoryError
    return error


def release_cache() -> None:
    sys.modules["torch"].cuda.empty_cache()


@contextmanager
def capped(nbytes: int) -> Iterator[None]:
    cuda, is_wanted = sys.modules["torch"].cuda, True

    def cap() -> None:
        if is_wanted:
            index = cuda.current_device()
            # Before PyTorch 2.6 nothing tells of an earlier cap.
            before = getattr(cuda, "get_per_process_memory_fraction", lambda index: 1.0)(index)
            share = (nbytes + 0.5) / cuda.get_device_properties(index).total_memory
            cuda.set_per_process_memory_fraction(min(share, before), index)
            endings.callback(cuda.set_per_process_memory_fraction, before, index)

    with ExitStack() as endings:
        cuda._lazy_call(cap)
        try:
            yield
        finally:
            is_wanted = False
