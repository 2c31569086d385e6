"""Runs to record, and ways to look at what was recorded."""

import dataclasses
import gzip
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import memviz
from tests.support.tools import ROOT, MiB

DATA = ROOT / "tests" / "data"
MEMVIZ = [sys.executable, "-m", "memviz"]
PARTS = ("buckets", "stacks", "timeline", "layout", "buffers")


def environment(**more):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": paths, **more}


def call(command, folder, stdin="", seconds=120, **more):
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(**more),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=seconds,
    )


def script(folder, code, name="job.py"):
    """Puts a string of code, or a copy of a file, in a folder."""
    text = code.read_text() if isinstance(code, Path) else textwrap.dedent(code).lstrip("\n")
    (folder / name).write_text(text)
    return name


def line_in(path, code):
    """The number of the one line of a file that has this code."""
    (number,) = (n for n, line in enumerate(path.read_text().splitlines(), 1) if code in line)
    return number


def snapshot(name):
    with gzip.open(DATA / "pytorch" / f"{name}.pickle.gz") as file:
        return pickle.load(file)


def state(reading):
    """All of a reading but when it was taken."""
    return dataclasses.replace(reading, time_ns=0)


class Workload:
    """Every kind of event that memviz's own allocators and buffers make, a step at a time."""

    ACTIONS = ("allocate",) * 4 + ("free", "free", "flush", "fail", "mark", "pool")
    ACTIONS += ("open", "write", "read", "close")

    def __init__(self, watch):
        self.watch, self.device = watch, memviz.HostDevice(capacity_bytes=64 * MiB)
        self.pools = [
            memviz.BucketPool(self.device, name="buckets"),
            memviz.ArenaPool(self.device, name="arena", init_bytes=MiB),
            memviz.DirectAllocator(self.device, name="direct"),
        ]
        self.blocks, self.buffers = [], []

    def step(self, action, number):
        pool = self.pools[number % len(self.pools)]
        if action == "allocate":
            self.blocks.append((pool, pool.allocate(1 + number % 7 * 3000)))
        elif action == "free" and self.blocks:
            pool, block = self.blocks.pop(number % len(self.blocks))
            pool.free(block)
        elif action == "flush":
            pool.release_cached()
        elif action == "fail":
            try:
                pool.allocate(128 * MiB)
            except memviz.OutOfMemoryError:
                return
        elif action == "mark":
            self.watch.mark(f"step {number % 3}")
        elif action == "pool":
            self.pools.append(memviz.BucketPool(self.device, name=f"pool {len(self.pools)}"))
        elif action == "open":
            self.buffers.append(memviz.SyncedMemory(256 + number, device=self.device))
        elif self.buffers and action in ("write", "read", "close"):
            buffer = self.buffers[number % len(self.buffers)]
            if action == "close":
                self.buffers.remove(buffer)
                buffer.close()
            elif action == "write":
                (buffer.mutable_cpu_data if number % 2 else buffer.mutable_gpu_data)()
            else:
                (buffer.cpu_data if number % 2 else buffer.gpu_data)()

    def steps(self, random, count):
        for _ in range(count):
            self.step(random.choice(self.ACTIONS), random.randrange(1000))
