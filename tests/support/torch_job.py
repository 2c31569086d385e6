"""`python torch_job.py WORK STEM` writes a PyTorch snapshot, and its counters as JSON."""

import contextlib
import gzip
import json
import pickle
import random
import sys

import torch


def churn(steps=600, flushes=True):
    chance, live = random.Random(0), []
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    for step in range(steps):
        with torch.cuda.stream(chance.choice(streams)), contextlib.suppress(torch.OutOfMemoryError):
            live.append(
                torch.empty(int(2 ** chance.uniform(3, 27)), dtype=torch.uint8, device="cuda")
            )
        if len(live) > 40:
            live.pop(chance.randrange(len(live))).record_stream(chance.choice(streams))
        if flushes and step % 170 == 169:
            torch.cuda.empty_cache()
    return live


def capped():
    torch.cuda.set_per_process_memory_fraction(500 * 2**20 / torch.cuda.mem_get_info()[1])
    return churn(flushes=False)


def private_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = churn(200, flushes=False)
    return pool, inside, churn(200)


def graphs():
    layers = [torch.nn.Linear(1000, 3000), torch.nn.GELU(), torch.nn.Linear(3000, 1000)]
    model = torch.compile(torch.nn.Sequential(*layers).cuda(), backend="cudagraphs", dynamic=False)
    optimiser = torch.optim.Adam(model.parameters())
    for batch in (700, 700, 700, 300, 300, 300, 700):
        optimiser.zero_grad()
        model(torch.ones(batch, 1000, device="cuda")).sum().backward()
        optimiser.step()
    return model, optimiser


if __name__ == "__main__":
    work, stem = sys.argv[1:]
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = globals()[work]()
    snapshot, stats = torch.cuda.memory._snapshot(), torch.cuda.memory_stats()
    with gzip.open(f"{stem}.pickle.gz", "wb") as file:
        pickle.dump(snapshot, file)
    with open(f"{stem}.json", "w") as file:
        json.dump({k: v for k, v in stats.items() if ".all." in k or k.startswith("num_")}, file)
