"""What a watch costs: `python benchmarks/overhead.py [cupy | numpy]`."""

import functools
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import ModuleType

import numpy as np
from timing import Loop, Setting, compare, describe_machine, has_gpu, in_service

import memviz


def loops_of(xp: ModuleType, finish: Callable[[], None]) -> dict[str, Loop]:
    a, b = xp.ones(1024, "float32"), xp.ones(1024, "float32")
    matrix = xp.eye(1024, dtype="float32") * 2

    def add(steps: int) -> None:
        for _ in range(steps):
            a + b
        finish()

    def conjugate_gradient(steps: int) -> None:
        for _ in range(steps):
            product = matrix @ a
            alpha = (b @ b) / (a @ product)
            _solution, residual = a + alpha * a, b - alpha * product
            _direction = residual + (residual @ residual) / (b @ b) * a
        finish()

    return {
        f"{xp.__name__}: a + b, 1,024 floats": add,
        f"{xp.__name__}: a conjugate-gradient step": conjugate_gradient,
    }


def parts_of(library: str) -> dict[str, Setting]:
    """To tell where the time goes."""
    return {
        "  with no recording or scrapes": functools.partial(memviz.watch, library),
        "  and no stacks": functools.partial(memviz.watch, library, detail="counters"),
    }


def run(title: str, loop: Loop, settings: Mapping[str, Setting]) -> None:
    compare(title, {name: (setting, loop) for name, setting in settings.items()})


def on_the_gpu() -> None:
    import cupy
    from cupy.cuda.memory_hooks import LineProfileHook

    wait = cupy.cuda.Device().synchronize
    watched: dict[str, Setting] = {
        "unwatched": nullcontext,
        "memviz": functools.partial(in_service, "cupy"),
    }
    others: dict[str, Setting] = {
        f"{pool.__name__} installed": functools.partial(in_service, "cupy", pool().install)
        for pool in (memviz.BucketPool, memviz.ArenaPool)
    }
    add, step = loops_of(cupy, wait).items()
    large = cupy.ones(2**28, "float32")

    def long_kernels(steps: int) -> None:
        """Each waits for its kernel, or the queue would hide any cost at all."""
        for _ in range(steps):
            large + 1
            wait()

    run(*add, watched | parts_of("cupy") | others | {"LineProfileHook": LineProfileHook})
    run(*step, watched)
    run("cupy: a kernel over 1 GiB", long_kernels, watched)


@contextmanager
def tracemalloc_on() -> Iterator[None]:
    tracemalloc.start(128)
    yield
    tracemalloc.stop()


@contextmanager
def memray_on() -> Iterator[None]:
    import memray

    with tempfile.TemporaryDirectory() as folder, memray.Tracker(f"{folder}/run.bin"):
        yield


def on_the_host() -> None:
    settings: dict[str, Setting] = {
        "unwatched": nullcontext,
        "memviz": functools.partial(in_service, "numpy"),
        **parts_of("numpy"),
        "memray": memray_on,
        "tracemalloc": tracemalloc_on,
    }
    for title, loop in loops_of(np, lambda: None).items():
        run(title, loop, settings)


if __name__ == "__main__":
    print(describe_machine())
    if has_gpu() and sys.argv[1:] != ["numpy"]:
        on_the_gpu()
    if sys.argv[1:] != ["cupy"]:
        on_the_host()
