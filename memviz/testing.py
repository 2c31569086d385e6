"""The contract of every allocator, as checks that your own can be put through.

Under pytest, subclass `AllocatorContract`. Anywhere else, call `check_allocator`.
"""

import contextlib
import ctypes
import gc
import random
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait

from memviz.allocators._native import Block
from memviz.allocators.allocator import Allocator
from memviz.devices.cuda import CudaDevice, load_cupy
from memviz.devices.device import Device
from memviz.devices.host import HostDevice
from memviz.devices.simulated import SimulatedDevice
from memviz.model.errors import InvalidFreeError, OutOfMemoryError
from memviz.model.units import MiB

__all__ = ["AllocatorContract", "check_allocator"]

_SIZES = (1, 512, 513, 4096, 300_000, MiB, MiB + 1)
_PATIENCE_SECONDS = 120


class AllocatorContract:
    """Each method whose name starts with `test_` checks one rule. Override `make`.

    >>> import memviz
    >>> class TestBucketPool(AllocatorContract):
    ...     def make(self, device):
    ...         return memviz.BucketPool(device)
    """

    def make(self, device: Device) -> Allocator:
        """A new allocator on this device."""
        raise NotImplementedError(f"{type(self).__name__} must override make().")

    def device(self) -> Device:
        """Override this to check on a GPU."""
        return HostDevice(capacity_bytes=2**30)

    @contextlib.contextmanager
    def _pool(self) -> Iterator[Allocator]:
        pool = self.make(self.device())
        _require(isinstance(pool, Allocator), f"make() gave {pool!r}, not a memviz.Allocator")
        yield pool
        pool.close()

    def test_live_blocks_keep_their_bytes_and_the_counts_agree(self) -> None:
        for seed in range(3):
            chance, live = random.Random(seed), dict[Block, int]()
            with self._pool() as pool:
                for step in range(150):
                    if (draw := chance.random()) < 0.55:
                        size = chance.choice([*_SIZES, chance.randint(1, 600_000)])
                        block = pool.allocate(size, stream=chance.choice((0, 7)))
                        live[block] = _fill(block, step % 255 + 1)
                    elif draw < 0.95 and live:
                        block = chance.choice(list(live))
                        _check_bytes(block, live.pop(block))
                        pool.free(block)
                    else:
                        pool.release_cached()
                    _check_counts(pool, live)
                for block, pattern in live.items():
                    _check_bytes(block, pattern)
                    pool.free(block)
                _check_all_goes_back(pool)

    def test_blocks_are_aligned_for_arrays(self) -> None:
        with self._pool() as pool:
            step = 256 if isinstance(pool.device, CudaDevice) else 16
            for block in [pool.allocate(size) for size in (1, 3, 100, 1000, *_SIZES)]:
                _require(block.address % step == 0, f"{block!r} is not aligned to {step} B")

    def test_zero_bytes_touch_no_device(self) -> None:
        with self._pool() as pool:
            block = pool.allocate(0)
            _require(not pool.stats().reserved_bytes, "a request for 0 B reserved memory")
            pool.free(block)

    def test_invalid_frees_change_nothing(self) -> None:
        with self._pool() as pool, self._pool() as other:
            stale, foreign = pool.allocate(100), other.allocate(100)
            pool.free(stale)
            live = pool.allocate(100)
            for block in (stale, foreign):
                with _raising(InvalidFreeError, f"freeing {block!r}"):
                    pool.free(block)
            _check_counts(pool, [live])

    def test_running_out_leaves_it_usable(self) -> None:
        with self._pool() as pool:
            live = [pool.allocate(100)]
            pool.free(pool.allocate(5000))
            with _raising(OutOfMemoryError, "a request for 32 TiB"):
                pool.allocate(2**45)
            live += [pool.allocate(100), pool.allocate(5000)]
            _check_counts(pool, live)
            for block in live:
                pool.free(block)
            _check_all_goes_back(pool)

    def test_a_cached_block_stays_on_its_stream(self) -> None:
        with self._pool() as pool:
            first = pool.allocate(5000, stream=7)
            pool.free(first)
            if pool.stats().cached_bytes:
                _require(
                    abs(pool.allocate(5000, stream=8).address - first.address) >= 5000,
                    "a block freed on one stream was given to another, where a kernel that is "
                    "still queued could write to it",
                )

    def test_closing_refuses_requests_and_live_blocks_go_back_later(self) -> None:
        with self._pool() as pool:
            live = pool.allocate(1000)
            pattern = _fill(live, 9)
            pool.free(pool.allocate(3 * MiB))
            pool.close()
            with _raising(RuntimeError, "a request to a closed allocator"):
                pool.allocate(1)
            _check_bytes(live, pattern)
            pool.free(live)
            _require(not pool.stats().reserved_bytes, "a closed allocator kept a freed block")

    def test_eight_threads_lose_no_byte(self) -> None:
        passed_on: list[tuple[Block, int]] = []

        def work(index: int) -> None:
            chance = random.Random(index)
            for step in range(200):
                block = pool.allocate(chance.choice([64, 700, 5000, 40_000]))
                passed_on.append((block, _fill(block, index + 1)))
                if step % 4:
                    block, pattern = passed_on.pop(0)
                    _check_bytes(block, pattern)
                    pool.free(block)
                if step % 50 == 0:
                    pool.release_cached()

        with self._pool() as pool:
            _in_threads(work)
            _check_counts(pool, [block for block, _ in passed_on])

    def test_finalisers_free_at_any_moment(self) -> None:
        class Garbage:
            def __init__(self, size: int) -> None:
                self.block, self.cycle = pool.allocate(size), self

            def __del__(self) -> None:
                if hasattr(self, "block"):
                    pool.free(self.block)

        def work(index: int) -> None:
            for step in range(150):
                Garbage(100 + 37 * step + index)

        with self._pool() as pool:
            thresholds = gc.get_threshold()
            gc.set_threshold(1, *thresholds[1:])
            try:
                _in_threads(work)
            finally:
                gc.set_threshold(*thresholds)
            gc.collect()
            _check_counts(pool, [])
            _check_all_goes_back(pool)


def check_allocator(make: Callable[[Device], Allocator]) -> None:
    """Raises `AssertionError`, naming the first rule that is broken.

    `make` is an allocator's class, or a function that makes one from a device.

    >>> import memviz
    >>> check_allocator(memviz.DirectAllocator)
    """

    class Given(AllocatorContract):
        def make(self, device: Device) -> Allocator:
            return make(device)

    for name in vars(AllocatorContract):
        if name.startswith("test_"):
            try:
                getattr(Given(), name)()
            except Exception as error:
                rule = name.removeprefix("test_").replace("_", " ")
                raise AssertionError(f'It breaks the rule "{rule}": {error}') from error


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


@contextlib.contextmanager
def _raising(error: type[Exception], deed: str) -> Iterator[None]:
    try:
        yield
    except error:
        return
    raise AssertionError(f"{deed} did not raise {error.__name__}")


def _check_counts(pool: Allocator, live: Collection[Block]) -> None:
    stats, segments = pool.stats(), pool.segments()
    placed = [block.address for segment in segments for block in segment.blocks]
    for what, counted, true in (
        ("bytes requested", stats.requested_bytes, sum(block.nbytes for block in live)),
        ("bytes in use", stats.in_use_bytes, sum(block.size_bytes for block in live)),
        ("bytes reserved", stats.reserved_bytes, sum(segment.size_bytes for segment in segments)),
        ("blocks in buckets", sum(bucket.in_use_blocks for bucket in pool.buckets()), len(live)),
        ("addresses in segments", placed, sorted(block.address for block in live)),
    ):
        _require(counted == true, f"the {what} are {counted}, and should be {true}")


def _check_all_goes_back(pool: Allocator) -> None:
    pool.release_cached()
    kept = pool.stats().reserved_bytes
    _require(not kept, f"with no block live, release_cached() left {kept:,} B reserved")


def _fill(block: Block, pattern: int) -> int:
    if isinstance(block.device, CudaDevice):
        load_cupy().cuda.runtime.memset(block.address, pattern, block.nbytes)
    elif not isinstance(block.device, SimulatedDevice):
        ctypes.memset(block.address, pattern, block.nbytes)
    return pattern


def _check_bytes(block: Block, pattern: int) -> None:
    if isinstance(block.device, SimulatedDevice):
        return
    address, copy = block.address, ctypes.create_string_buffer(block.nbytes)
    if isinstance(block.device, CudaDevice):
        runtime, address = load_cupy().cuda.runtime, ctypes.addressof(copy)
        runtime.memcpy(address, block.address, block.nbytes, runtime.memcpyDeviceToHost)
    is_whole = ctypes.string_at(address, block.nbytes) == bytes([pattern]) * block.nbytes
    _require(is_whole, f"something else wrote into {block!r}")


def _in_threads(work: Callable[[int], None], count: int = 8) -> None:
    """They are daemons, so that a deadlock is reported and does not hang the process."""
    futures = [Future[None]() for _ in range(count)]

    def run(index: int) -> None:
        try:
            work(index)
            futures[index].set_result(None)
        except BaseException as error:
            futures[index].set_exception(error)

    for index in range(count):
        threading.Thread(target=run, args=(index,), daemon=True).start()
    _require(not wait(futures, _PATIENCE_SECONDS).not_done, "its threads are deadlocked")
    for future in futures:
        future.result()
