"""Predicts from one run on a GPU, reruns under each setting, and compares.

Run it as `python benchmarks/predictions.py [WORKLOAD]...`. Each workload is recorded once with its
library's defaults. Every rerun is a fresh process that nothing watches, and reports the library's
own counters. The caps are the smallest capacity predicted to fit, and 5% less.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

MiB = 2**20
SETTINGS = ("", "expandable_segments:True", "max_split_size_mb:128", "roundup_power2_divisions:4")


def attention():
    """Decodes with a cache of keys and values that grows by concatenation."""
    import torch

    layers, heads, width, batch = 6, 16, 1024, 24
    weights = [torch.randn(width, 3 * width, device="cuda").half() / 32 for _ in range(layers)]
    for prompt in (200, 450, 330):
        cache = [None] * layers
        x = torch.randn(batch, prompt, width, device="cuda").half()
        for _ in range(40):
            for layer, weight in enumerate(weights):
                q, *new = (x @ weight).view(batch, -1, 3, heads, 64).permute(2, 0, 3, 1, 4)
                if cache[layer] is not None:
                    new = [torch.cat(pair, 2) for pair in zip(cache[layer], new, strict=True)]
                cache[layer] = new
                scores = (q @ new[0].transpose(2, 3) / 8).softmax(-1)
                x = (scores @ new[1]).transpose(1, 2).reshape(batch, -1, width)
            x = x[:, -1:]


def convolutions():
    """Trains a small network on images of many sizes. cuDNN picks its own workspaces."""
    import torch
    from torch import nn

    widths, chance = (3, 64, 128, 256, 512), random.Random(0)
    stages = [
        nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in itertools.pairwise(widths)
    ]
    model = nn.Sequential(*stages).cuda()
    optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    for _ in range(16):
        shape = (24, 3, chance.randrange(128, 320, 16), chance.randrange(128, 320, 16))
        model(torch.randn(shape, device="cuda")).mean().backward()
        optimiser.step()
        optimiser.zero_grad()


def mixed_precision():
    """Trains a transformer under autocast, with a gradient scaler, on batches of many sizes."""
    import torch
    from torch import nn

    layer, chance = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), random.Random(0)
    model = nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Linear(768, 16000)).cuda()
    optimiser, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=2)
    for _ in range(16):
        x = torch.randn(chance.randrange(8, 24), chance.randrange(128, 512), 768, device="cuda")
        with torch.autocast("cuda", torch.float16):
            loss = model(x).log_softmax(-1).mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()


def arrays():
    """Sorts, filters and multiplies CuPy arrays of many sizes, and keeps a few results."""
    import cupy

    chance, kept = random.Random(0), []
    for _ in range(40):
        side = chance.randrange(1000, 4000)
        x = cupy.sin(cupy.arange(side * side, dtype="float32")).reshape(side, side)
        ranked = cupy.sort(x[x > 0.5])
        kept = [*kept[-5:], (x @ x.T).sum(0) + ranked[:side], ranked[::7].copy()]


WORKLOADS = {f.__name__: f for f in (attention, convolutions, mixed_precision, arrays)}


def run_pytorch(work, cap_bytes, snapshot):
    import torch

    if cap_bytes:  # half a byte more, since PyTorch rounds the product down
        torch.cuda.set_per_process_memory_fraction((cap_bytes + 0.5) / torch.cuda.mem_get_info()[1])
    if snapshot:
        torch.cuda.memory._record_memory_history(stacks="python")
    try:
        work()
    except torch.OutOfMemoryError:
        return None
    if snapshot:
        torch.cuda.memory._dump_snapshot(snapshot)
    return torch.cuda.max_memory_reserved()


def run_cupy(work, spec, cap_bytes, recording):
    import cupy

    import memviz
    from memviz.whatif.models import model_of

    if spec == "cupy":
        pool = cupy.get_default_memory_pool()
        pool.set_limit(cap_bytes or 0)
        reserved_bytes = pool.total_bytes
    else:
        (pool := model_of(spec).make(memviz.CudaDevice(0))).install()

        def reserved_bytes():
            return pool.stats().reserved_bytes

    peak, allocate = 0, cupy.cuda.get_allocator()

    def measured(nbytes):
        nonlocal peak
        memory = allocate(nbytes)
        peak = max(peak, reserved_bytes())
        return memory

    if recording:
        with memviz.watch("cupy") as watch:
            work()
        return watch.save(recording)
    cupy.cuda.set_allocator(measured)
    try:
        work()
    except cupy.cuda.memory.OutOfMemoryError:
        return None
    return peak


def rerun(name, spec, cap_bytes=None, output=None):
    """The peak reserved, or None if it ran out of memory."""
    arguments = json.dumps([name, spec, cap_bytes, output])
    settings = spec.partition(":")[2] if spec.startswith("pytorch") else ""
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": settings}
    command = [sys.executable, __file__, "--rerun", arguments]
    return json.loads(subprocess.check_output(command, env=environment))


def compare(name, folder):
    import memviz

    specs = [f"pytorch:{settings}".removesuffix(":") for settings in SETTINGS]
    if name == "arrays":
        specs = ["cupy", "arena", "bucket:round"]
    rerun(name, specs[0], output=(path := os.path.join(folder, name)))
    recording = memviz.open(path)
    cases = [(spec, None) for spec in specs]
    for spec in specs[: 1 if name == "arrays" else 2]:
        (roomy,) = recording.what_if(spec, capacity_bytes="1TiB").candidates
        cases += [(spec, roomy.smallest_capacity_bytes * share // 100) for share in (100, 95)]
    with ThreadPoolExecutor(4) as threads:
        peaks = threads.map(lambda case: rerun(name, *case), cases)
    for (spec, cap_bytes), peak in zip(cases, peaks, strict=True):
        (predicted,) = recording.what_if(spec, capacity_bytes=cap_bytes).candidates
        guess = predicted.peak_reserved_bytes if predicted.fits else None
        error = (
            f"{guess / peak - 1:+.1%}" if guess and peak else "right" if guess == peak else "wrong"
        )
        sizes = (f"{n / MiB:,.0f}" if n else "fails" for n in (guess, peak))
        cap = f"{cap_bytes / MiB:,.0f}" if cap_bytes else ""
        print(f"| {name} | `{spec}` | {cap} | {' | '.join(sizes)} | {error} |", flush=True)


def main(arguments):
    if arguments[:1] == ["--rerun"]:
        name, spec, cap_bytes, output = json.loads(arguments[1])
        if name == "arrays":
            print(json.dumps(run_cupy(arrays, spec, cap_bytes, output)))
        else:
            print(json.dumps(run_pytorch(WORKLOADS[name], cap_bytes, output)))
        return
    print("| workload | allocator | cap, MiB | predicted, MiB | rerun, MiB | error |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments or WORKLOADS:
            compare(name, folder)


if __name__ == "__main__":
    main(sys.argv[1:])
