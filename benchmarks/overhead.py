"""What a watch costs: `python benchmarks/overhead.py`.

Each loop runs 25 frames deep, with full stacks, the ledger and the history all on.
"""

import functools
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import ModuleType

import numpy as np
from timing import Setting, compare, describe_machine, has_gpu

import memviz


@contextmanager
def watched(library: str) -> Iterator[None]:
    with memviz.watch(library) as watch:
        yield
    # A watch that saw nothing would look wonderfully cheap.
    assert any(site.pool == library and site.allocations for site in watch.summary().sites)


@contextmanager
def traced() -> Iterator[None]:
    tracemalloc.start(128)
    yield
    tracemalloc.stop()


def run_loops(xp: ModuleType, settings: Mapping[str, Setting], finish: Callable[[], None]) -> None:
    a, b = xp.ones(1024, "float32"), xp.ones(1024, "float32")
    matrix = xp.eye(1024, dtype="float32") * 2

    def empty(steps: int) -> None:
        for _ in range(steps):
            xp.empty(1024, "float32")
        finish()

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

    for title, loop, steps in [
        ("empty(1024)", empty, 1000),
        ("a + b, 1,024 floats", add, 1000),
        ("a conjugate-gradient step", conjugate_gradient, 40),
    ]:
        run = functools.partial(loop, steps)
        variants = {name: (setting, run) for name, setting in settings.items()}
        compare(f"{xp.__name__}: {title}", steps, variants)


def main() -> None:
    print(describe_machine())
    if has_gpu():
        import cupy
        from cupy.cuda.memory_hooks import LineProfileHook

        on_gpu: dict[str, Setting] = {
            "unwatched": nullcontext,
            "memviz.watch()": functools.partial(watched, "cupy"),
            "BucketPool installed": memviz.BucketPool().install,
            "ArenaPool installed": memviz.ArenaPool().install,
            "LineProfileHook": LineProfileHook,
        }
        run_loops(cupy, on_gpu, cupy.cuda.Device().synchronize)
    on_host: dict[str, Setting] = {
        "unwatched": nullcontext,
        "memviz.watch()": functools.partial(watched, "numpy"),
        "tracemalloc": traced,
    }
    run_loops(np, on_host, lambda: None)


if __name__ == "__main__":
    main()
