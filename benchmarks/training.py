"""What watching PyTorch costs on a launch-bound training step: `python benchmarks/training.py`.

Full detail gets long turns, and none of the time that it may save up for pulls, so that its figures
are those of a long run.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import timing
import torch
from timing import Setting, compare, describe_machine, recorded, scraped

import memviz
from memviz.libraries.pytorch import allocator as pytorch_allocator


@contextmanager
def watched(detail: str) -> Iterator[memviz.Watch]:
    with memviz.watch("pytorch", detail=detail) as watch:
        yield watch
    # A watch that saw nothing would look wonderfully cheap.
    assert watch.summary().pools[0].allocations
    assert (len(watch.summary().sites) > 1) == (detail == "full")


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
def to_a_file() -> Iterator[None]:
    with watched("full") as watch, recorded(watch), scraped(watch):
        yield


@contextmanager
def own_recorder(**options: str) -> Iterator[None]:
    torch.cuda.memory._record_memory_history(**options)
    yield
    torch.cuda.memory._record_memory_history(None)


def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.randn(8, 64, 256, device="cuda")).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()

    train(30)
    print(f"{describe_machine()}, PyTorch {torch.__version__}")
    pytorch_allocator.RECORDING = (pytorch_allocator.RECORDING[0], 0.01)
    pytorch_allocator.VIEW = (pytorch_allocator.VIEW[0], 0.01)
    ways: dict[str, Setting] = {
        "unwatched": nullcontext,
        "counters, scraped": only_metrics,
        "PyTorch's recorder, as memviz sets it": lambda: own_recorder(
            context="alloc", stacks="python"
        ),
        "PyTorch's recorder, by default": own_recorder,
    }
    compare("A step", {name: (way, train) for name, way in ways.items()})
    timing.TURN_SECONDS = 5
    ways = {"unwatched": nullcontext, "full, with the view": viewed, "full, to a file": to_a_file}
    compare("A step, in long turns", {name: (way, train) for name, way in ways.items()}, 3)


if __name__ == "__main__":
    main()
