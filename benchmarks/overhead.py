"""What a watch costs: `python benchmarks/overhead.py [PART]...`."""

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


def run(title: str, loop: Loop, settings: Mapping[str, Setting]) -> None:
    variants = {"unwatched": nullcontext, **settings}
    compare(title, {name: (setting, loop) for name, setting in variants.items()})


def watched(library: str, also: Setting = nullcontext) -> Setting:
    return functools.partial(in_service, library, also)


def on_the_gpu(*, is_brief: bool) -> None:
    import cupy
    from cupy.cuda.memory_hooks import LineProfileHook

    wait, ours = cupy.cuda.Device().synchronize, {"memviz": watched("cupy")}
    add, step = loops_of(cupy, wait).items()
    if is_brief:
        pools = memviz.BucketPool, memviz.ArenaPool
        run(*add, ours | {f"on a {p.__name__}": watched("cupy", p().install) for p in pools})
        return
    large = cupy.ones(2**28, "float32")

    def long_kernels(steps: int) -> None:
        """Each waits for its kernel, or the queue would hide any cost at all."""
        for _ in range(steps):
            large + 1
            wait()

    run(*add, {"LineProfileHook": LineProfileHook})
    run(*step, ours)
    run("cupy: a kernel over 1 GiB", long_kernels, ours)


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


def on_the_host(*, is_brief: bool) -> None:
    add, step = loops_of(np, lambda: None).items()
    rivals = {"memviz": watched("numpy"), "memray": memray_on}
    if is_brief:
        run(*add, rivals)
        return
    unrecorded = functools.partial(memviz.watch, "numpy")
    run(*add, {"memviz, with no recording or scrapes": unrecorded, "tracemalloc": tracemalloc_on})
    run(*step, rivals)


PARTS = {
    "cupy": functools.partial(on_the_gpu, is_brief=True),
    "cupy-more": functools.partial(on_the_gpu, is_brief=False),
    "numpy": functools.partial(on_the_host, is_brief=True),
    "numpy-more": functools.partial(on_the_host, is_brief=False),
}

if __name__ == "__main__":
    print(describe_machine())
    for part in sys.argv[1:] or [part for part in PARTS if has_gpu() or "numpy" in part]:
        PARTS[part]()
