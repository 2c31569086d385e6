"""What watching PyTorch costs a training step: `python benchmarks/training.py [PART]...`.

With no GPU, run it over the faked driver (docs/developing.md), whose kernels take no time.
"""

import gc
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import timing
import torch
from timing import Loop, Setting, compare, describe_machine, in_service, scraped

import memviz

LIVE_TENSORS = 100_000
ENDURANCE_SECONDS = 300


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


def finetuning(batch: int, length: int, *callbacks: object) -> Loop:
    import transformers
    from jobs import models

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32000, (4096, length))]
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 10}
    arguments = transformers.TrainingArguments(
        tempfile.gettempdir(), per_device_train_batch_size=batch, bf16=True, **quiet
    )
    trainer = transformers.Trainer(
        models.build("llama", 8), arguments, train_dataset=rows, callbacks=list(callbacks)
    )
    trainer.remove_callback(transformers.PrinterCallback)

    def train(steps: int) -> None:
        trainer.args.max_steps, trainer.lr_scheduler = steps, None
        trainer.train()

    return train


def generating() -> Loop:
    from jobs import models

    model = models.build("llama", words=8000).to("cuda", torch.bfloat16).eval()
    prompts, options = torch.ones(64, 32, dtype=torch.long, device="cuda"), {"use_cache": True}
    return lambda n: model.generate(
        prompts, max_new_tokens=n, min_new_tokens=n, pad_token_id=0, **options
    )


def callback_cost() -> None:
    """A callback's watch starts and stops with the training, so only the steps are timed."""
    import transformers

    from memviz.integrations.transformers import MemvizCallback

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            times.append(time.perf_counter())

    print("\nA Trainer's step with the callback, as a ratio to one without")
    for batch, steps in ((2, 50), (32, 20)):
        trainers = [finetuning(batch, 512, Clock(), *more) for more in ([], [MemvizCallback()])]
        seconds: list[float] = []
        for train in trainers * 3:
            times: list[float] = []
            train(steps + 10)
            seconds.append((times[-1] - times[9]) / steps)
        ratios = sorted(b / a for a, b in zip(seconds[::2], seconds[1::2], strict=True))
        print(
            f"  {seconds[-2] * 1e3:6.1f} ms  {ratios[1]:.3f}×  ({ratios[0]:.3f} to {ratios[2]:.3f})"
        )


def endurance() -> None:
    """The totals are compared with PyTorch's own after every step."""
    names = {"requested": "requested", "in_use": "allocated", "reserved": "reserved"}
    with watched("full") as watch, timing.recorded(watch), scraped(watch):
        train, end, steps = trainer(256, 8, 64), time.monotonic() + ENDURANCE_SECONDS, 0
        (ledger,) = (
            p.ledger
            for p in watch.data.places()
            if p.facts.name == "pytorch" and p.facts.device == "cuda:0"
        )
        while time.monotonic() < end:
            train(1)
            steps, ours, stats = steps + 1, ledger.counters, torch.cuda.memory_stats()
            for name, its in names.items():
                assert ours[f"{name}_bytes"] == stats[f"{its}_bytes.all.current"]
            assert (ours["allocations"], ours["gaps"]) == (stats["allocation.all.allocated"], 0)
    print(f"{steps:,} steps and {ours['allocations']:,} allocations, with no gap and equal totals")


WAYS: dict[str, Setting] = {
    "unwatched": nullcontext,
    "full, recorded and scraped": lambda: in_service("pytorch"),
    "PyTorch's recorder at its cheapest": own_recorder,
    "full, with the view": viewed,
    "counters, scraped": only_metrics,
}


def compare_ways(title: str, loop: Loop, ways: int) -> None:
    compare(title, {name: (WAYS[name], loop) for name in list(WAYS)[:ways]})


PARTS = {
    "step": lambda: compare_ways("A launch-bound step", trainer(256, 8, 64), 3),
    "views": lambda: compare_ways("A launch-bound step", trainer(256, 8, 64), 5),
    "large": lambda: compare_ways("A large step", trainer(2048, 32, 256), 2),
    "trainer": lambda: compare_ways("A step of the Trainer", finetuning(2, 512), 2),
    "generate": lambda: compare_ways("A token of generate()", generating(), 2),
    "pauses": pauses,
    "callback": callback_cost,
    "endurance": endurance,
}

if __name__ == "__main__":
    print(f"{describe_machine()}, PyTorch {torch.__version__}")
    for part in sys.argv[1:] or list(PARTS)[1:-1]:
        PARTS[part]()
