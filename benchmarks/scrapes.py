"""What a scrape takes, and how many series a rank has: `python benchmarks/scrapes.py`.

Each job is a process of its own, labelled as a rank, and is scraped over HTTP with gzip.
The jobs take turns. Half of each one's blocks are freed to leave holes, and a hundred more change
between scrapes. With PyTorch and a GPU, one more job trains a model.
"""

import gzip
import importlib.util
import itertools
import os
import random
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable

from timing import describe_machine, has_gpu

import memviz

ROUNDS = 101
SCRAPE_SECONDS = 15


def arena(live_blocks: int) -> Callable[[], None]:
    chance, pool = random.Random(0), memviz.ArenaPool(memviz.HostDevice(2**40), init_bytes=2**30)
    # 500 lines, and every size class up to 64 MiB.
    lines = [
        eval(compile("\n" * n + "lambda n: pool.allocate(n)", "job.py", "eval"), {"pool": pool})
        for n in range(500)
    ]
    large = [pool.allocate(2**exponent) for exponent in range(8, 27)]
    blocks = [chance.choice(lines)(chance.randrange(1, 1024)) for _ in range(2 * live_blocks)]
    for block in blocks[::2]:
        pool.free(block)
    blocks = blocks[1::2] + large

    def step() -> None:
        for index in chance.sample(range(live_blocks), 100):
            pool.free(blocks[index])
            blocks[index] = chance.choice(lines)(chance.randrange(1, 1024))

    return step


def training() -> Callable[[], None]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(torch.randn(8, 256, 1024, device="cuda")).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()

    return step


def be_a_job(live_blocks: int, sites: int) -> None:
    url = memviz.watch().serve_metrics(0, sites=sites).url
    step = arena(live_blocks) if live_blocks else training()
    for _ in itertools.chain([""], sys.stdin):
        step()
        print(url, flush=True)


def scrape(job: subprocess.Popen[str]) -> tuple[float, list[bytes]]:
    """The milliseconds, and the samples."""
    headers = {"Accept-Encoding": "gzip"}
    request = urllib.request.Request(job.stdout.readline().strip(), headers=headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()
    body = opener.open(request).read()
    milliseconds = (time.perf_counter() - start) * 1e3
    return milliseconds, [s for s in gzip.decompress(body).splitlines() if not s.startswith(b"#")]


def main() -> None:
    print(describe_machine())
    cases = {
        "100 live blocks": (100, 0),
        "a million": (10**6, 0),
        "a million, top 20 of 500 sites": (10**6, 20),
    }
    if has_gpu() and importlib.util.find_spec("torch"):
        cases["PyTorch, training"] = (0, 0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    rank = {**os.environ, "RANK": "4095", "SLURM_JOB_ID": "1234567"}
    jobs = {
        name: subprocess.Popen([sys.executable, __file__, *map(str, case)], env=rank, **pipes)
        for name, case in cases.items()
    }
    series = {name: len(scrape(job)[1]) for name, job in jobs.items()}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            print(file=job.stdin)
            milliseconds, samples = scrape(job)
            times[name].append(milliseconds)
            series[name] = len(samples)
    for name, job in jobs.items():
        job.kill()
        ratio = statistics.median(
            a / b for a, b in zip(times[name], times["100 live blocks"], strict=True)
        )
        median, slow = statistics.median(times[name]), statistics.quantiles(times[name], n=20)[-1]
        print(f"  {name:<32}{median:6.2f} ms {ratio:5.2f}×  95% under {slow:.2f} ms,", end=" ")
        print(f"{series[name]} series")
    print(f"\nWorked out from {name!r}, scraped every {SCRAPE_SECONDS} s:")
    for ranks in (1000, 10_000):
        total = ranks * series[name]
        print(
            f"  {ranks:,} ranks: {total:,} series, {total / SCRAPE_SECONDS:,.0f} samples a second"
        )


if __name__ == "__main__":
    be_a_job(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
