"""How long files take to open and summarise: `python benchmarks/loading.py`.

Each file is opened in a fresh process, whose peak resident memory includes Python's own.
"""

import gc
import gzip
import json
import pickle
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import memviz

DATA = Path(__file__).parents[1] / "tests" / "data" / "pytorch"
ROUNDS = 7

# 500 call stacks, about 10,000 live blocks, and sizes that vary. Each round is two events.
JOB = """
import memviz, os, random, sys, time
pool, live, chance = memviz.ArenaPool(memviz.HostDevice()), [], random.Random(0)
lines = [eval(compile("lambda n: pool.allocate(n)", f"layer{n}.py", "eval")) for n in range(500)]
for _ in range(int(sys.argv[1]) // 2):
    live.append(chance.choice(lines)(chance.randrange(1, 20_000)))
    if len(live) > 10_000:
        pool.free(live.pop(chance.randrange(9_000, 10_000)))
if sys.argv[2] == "killed":
    time.sleep(1)
    os.kill(os.getpid(), 9)
"""


def seconds(action: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    kept = action()  # so that freeing it is not timed
    took = time.perf_counter() - start
    del kept
    return took


def measure_here(path: str) -> None:
    took = seconds(lambda: str(memviz.open(path).summary()))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps([took, peak_mb]))


def recordings(folder: Path) -> None:
    print("\nrecording                     file    open and summarise    peak memory   × a million")
    first: dict[str, float] = {}
    for events in (10**6, 10**7):
        for ending in ("whole", "killed"):
            path = folder / f"{events}-{ending}.memviz"
            (folder / "job.py").write_text(JOB)
            job = [
                "-m",
                "memviz",
                "run",
                "-o",
                path,
                folder / "job.py",
                str(events + 10_000),
                ending,
            ]
            subprocess.run([sys.executable, *job], capture_output=True, check=ending == "whole")
            command = [sys.executable, __file__, path]
            runs = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS)]
            took, peak_mb = map(statistics.median, zip(*runs, strict=True))
            kept = subprocess.check_output([sys.executable, __file__, path, "count"]).decode()
            print(
                f"{int(kept):>11,} events, {ending:<6} {path.stat().st_size / 1e6:5.0f} MB "
                f"{took:17.3f} s {peak_mb:13.0f} MB {took / first.setdefault(ending, took):12.1f}"
            )


def lengthened(name: str, times: int) -> dict[str, object]:
    """A longer trace, as if its steps ran again in the pool that it left."""
    with gzip.open(DATA / f"{name}.pickle.gz") as file:
        snapshot = pickle.load(file)
    (trace,) = snapshot["device_traces"]
    segments = [entry for entry in trace if entry["action"].startswith("segment")]
    blocks = [entry for entry in trace if not entry["action"].startswith("segment")]
    last = {entry["addr"]: entry for entry in blocks}
    once = [e for e in blocks if not (e["action"] == "alloc" and last[e["addr"]] is e)]
    # As in a real snapshot, each allocation has its own list of frames.
    again = [
        entry | {"frames": list(entry["frames"])} if entry["action"] == "alloc" else dict(entry)
        for _ in range(times - 1)
        for entry in once
    ]
    return snapshot | {"device_traces": [segments + again + blocks]}


def snapshots(folder: Path) -> None:
    print("\nsnapshot                 entries   pickle.load   open and summarise")
    for name, times in (("oomfrag", 1), ("short_cppstacks", 1), ("varlen", 1), ("varlen", 60)):
        path = folder / "snapshot.pickle"
        path.write_bytes(gzip.decompress((DATA / f"{name}.pickle.gz").read_bytes()))
        if times > 1:
            path.write_bytes(pickle.dumps(lengthened(name, times)))

        def unpickle(path: Path = path) -> dict[str, list[list[object]]]:
            with open(path, "rb") as file:
                return pickle.load(file)

        entries = len(unpickle()["device_traces"][0])
        pairs = [
            (seconds(unpickle), seconds(lambda path=path: str(memviz.open(path).summary())))
            for _ in range(ROUNDS + 1)
        ][1:]
        plain = statistics.median(theirs for theirs, _ in pairs)
        ratio = statistics.median(ours / theirs for theirs, ours in pairs)
        print(f"{name:<20} {entries:>11,} {plain * 1e3:10.1f} ms {ratio:19.2f}×")


def refusal(folder: Path) -> None:
    path = folder / "bomb.gz"
    path.write_bytes(gzip.compress(b"\x80\x04") + gzip.compress(bytes(2**24)) * 640)
    command = [sys.executable, "-m", "memviz", "summary", path]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    assert "limit" in result.stderr
    print(
        f"\nA gzip file that unpacks to 10 GiB is refused in {time.perf_counter() - start:.1f} s."
    )


def main() -> None:
    if len(sys.argv) == 3:
        print(sum(piece.events for piece in memviz.open(sys.argv[1]).data.freeze().pieces))
    elif len(sys.argv) == 2:
        measure_here(sys.argv[1])
    else:
        print(f"Python {platform.python_version()}")
        with tempfile.TemporaryDirectory() as folder:
            recordings(Path(folder))
            snapshots(Path(folder))
            refusal(Path(folder))


if __name__ == "__main__":
    main()
