"""What watching PyTorch costs on a launch-bound training step: `python benchmarks/training.py`.

Each round runs every variant once, in a new order. A recording gets none of the time that it may
save up for pulls, so its figure is that of a long run.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from timing import Setting, describe_machine

import memviz
from memviz.cli.job import UPDATE_SECONDS
from memviz.cli.job_recording import JobRecording
from memviz.sources import pytorch_allocator

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 25
WARM_STEPS, STEPS = 5, 65
RECORDED_STEPS = 500

SCRAPER = """
import sys, time, urllib.request
while urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read():
    time.sleep(0.5)
"""


@contextmanager
def every(seconds: float, work: Callable[[], object]) -> Iterator[None]:
    def repeat() -> None:
        while not done.wait(seconds):
            work()

    done, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    yield
    done.set()
    thread.join()


@contextmanager
def watched(detail: str) -> Iterator[memviz.Watch]:
    with memviz.watch("pytorch", detail=detail) as watch:
        yield watch
    # A watch that saw nothing would look wonderfully cheap.
    assert watch.summary().pools[0].allocations
    assert (len(watch.summary().sites) > 1) == (detail == "full")


@contextmanager
def scraped() -> Iterator[None]:
    with watched("counters") as watch:
        scraper = subprocess.Popen([sys.executable, "-c", SCRAPER, watch.serve_metrics(port=0).url])
        yield
        assert scraper.poll() is None
        scraper.kill()
        scraper.wait()


@contextmanager
def viewed() -> Iterator[None]:
    """The view's own thread and widget, with no browser at the other end."""
    with watched("full") as watch:
        widget = watch.widget()
        yield
        assert widget.pool_0["allocations"]


@contextmanager
def recorded() -> Iterator[None]:
    def update() -> None:
        watch._refresh("recording")
        recording.update()

    with tempfile.TemporaryDirectory() as folder, watched("full") as watch:
        recording = JobRecording(str(Path(folder, "run.memviz")), 2**30, list)
        recording.begin_as_first(False)
        recording.follow(["pytorch"])
        with every(UPDATE_SECONDS, update):
            yield
        assert not recording.failed
        recording.finish()


@contextmanager
def own_recorder(**options: str) -> Iterator[None]:
    torch.cuda.memory._record_memory_history(**options)
    yield
    torch.cuda.memory._record_memory_history(None)


def compare(step: Callable[[], None], steps: int, rounds: int, ways: dict[str, Setting]) -> None:
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, setting in random.sample(list(ways.items()), len(ways)):
            with setting():
                for count in (WARM_STEPS, steps):
                    start = time.perf_counter()
                    for _ in range(count):
                        step()
                    torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) / steps)
    print()
    for name, seconds in times.items():
        ratios = [ours / theirs for ours, theirs in zip(seconds, times["unwatched"], strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
        step_ms = statistics.median(seconds) * 1e3
        print(f"  {name:<38}{step_ms:7.2f} ms {median:7.3f}×  (quartiles {low:.3f} to {high:.3f})")


def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(torch.randn(8, 64, 256, device="cuda")).square().mean().backward()
        optimizer.step()

    for _ in range(30):
        step()
    print(f"{describe_machine()}, PyTorch {torch.__version__}")
    ways: dict[str, Setting] = {
        "unwatched": nullcontext,
        "counters, scraped twice a second": scraped,
        "full, with the live view": viewed,
        "PyTorch's recorder, as memviz sets it": lambda: own_recorder(
            context="alloc", stacks="python"
        ),
        "PyTorch's recorder, by default": own_recorder,
    }
    compare(step, STEPS, ROUNDS, ways)
    pytorch_allocator.RECORDING = (pytorch_allocator.RECORDING[0], 0.01)
    compare(step, RECORDED_STEPS, 3, {"unwatched": nullcontext, "full, to a file": recorded})


if __name__ == "__main__":
    main()
