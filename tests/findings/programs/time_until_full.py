"""Leaks under a cap that is lowered on the way, until the job dies."""

import memviz
from tests.support.live import MiB, fails, pool_of

watch = memviz.watch("torch")
import torch
from tests.findings.programs.mlp import batch, build, cap, found, train

model, optimizer = build()


def leak(steps):
    for _ in range(steps):
        kept.append(batch())
        train(model, optimizer, 1)
        if len(kept) == 40:
            told.append(found(watch)[0].figures["steps_until_full"])
            cap(1024)
            told.append(found(watch)[0].figures["steps_until_full"])
            assert pool_of(watch).limit_bytes == 1024 * MiB


kept, told = [], []
cap(2048)
assert fails(torch.OutOfMemoryError, leak, 1000)
assert told[0] - told[1] == 512
assert 0.9 < (len(kept) - 40) / told[1] <= 1.01, (told, len(kept))
failure, leaking = found(watch)
assert "a leak at" in failure.message.partition("\n")[0], failure.message
assert (failure.cause, leaking.kind) == ("full", "leak")
torch.cuda.set_per_process_memory_fraction(1.0)
assert pool_of(watch).limit_bytes is None
