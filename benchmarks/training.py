"""What watching PyTorch costs a training step: `python benchmarks/training.py`.

With no GPU, run it over the faked driver (docs/benchmarks.md), whose kernels take no time.
"""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import timing
import torch
from timing import Loop, Setting, compare, describe_machine, in_service, scraped

import memviz

LIVE_TENSORS = 100_000


@contextmanager
def watched(detail: str) -> Iterator[memviz.Watch]:
    with memviz.watch("pytorch", detail=detail) as watch:
        yield watch
    # A watch that saw nothing would look wonderfully cheap.
    assert watch.summary().pools[0].allocations
    assert (len(watch.breakdown().layers) > 1) == (detail == "full")


@contextmanager
def only_metrics() -> Iterator[None]:
    with watched("counters") as watch, scraped(watch):
        yield


@contextmanager
def viewed() -> Iterator[None]:
    """The view's own thread and widget, with no browser at the other end."""
    with watched("full") as watch:
        widget = watch.widget()
        yield
        assert widget.pool_0["allocations"]


@contextmanager
def own_recorder() -> Iterator[None]:
    torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=10**5)
    yield
    torch.cuda.memory._record_memory_history(None)


def trainer(width: int, batch: int, length: int) -> Loop:
    layer = torch.nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.randn(batch, length, width, device="cuda")).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()

    train(10)
    return train


def longest_pause_ms(seconds: float) -> float:
    last, end, longest = time.perf_counter(), time.perf_counter() + seconds, 0.0
    while last < end:
        torch.empty(128, device="cuda")
        last, before = time.perf_counter(), last
        longest = max(longest, last - before)
    return longest * 1000


def pauses() -> None:
    print(f"\nThe longest pause in 10 s, with {LIVE_TENSORS:,} live tensors")
    for name, setting in (("unwatched", nullcontext()), ("full", in_service("pytorch"))):
        with setting:
            kept = [torch.empty(128, device="cuda") for _ in range(LIVE_TENSORS)]
            gc.collect()
            gc.freeze()
            print(f"  {name:<38}{longest_pause_ms(10):10.1f} ms")
            del kept


def main() -> None:
    print(f"{describe_machine()}, PyTorch {torch.__version__}")
    timing.TURN_SECONDS = 2
    ways: dict[str, Setting] = {
        "unwatched": nullcontext,
        "full, recorded and scraped": lambda: in_service("pytorch"),
        "full, with the view": viewed,
        "counters, scraped": only_metrics,
        "PyTorch's recorder at its cheapest": own_recorder,
    }
    train = trainer(256, 8, 64)
    compare("A launch-bound step", {name: (way, train) for name, way in ways.items()})
    if timing.has_gpu():
        train = trainer(2048, 32, 256)
        compare("A large step", {name: (ways[name], train) for name in list(ways)[:2]}, 5)
    pauses()


if __name__ == "__main__":
    main()
