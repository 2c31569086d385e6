"""How long it takes to find the largest batch on a GPU: `python benchmarks/fitting.py`.

The job is a ViT under Lightning. Each way runs in fresh processes, and its time includes their
start. The bisection doubles from 2 until a run fails, and stops within 10% of the answer.
"""

import json
import time

from running import peaks_of, python

JOB = ["lit.py", "--cap", "16"]


def by_fit() -> int:
    result = python(["-m", "memviz", "fit", "--json", *JOB, "--batch-size", "{n}"])
    return json.loads(result.stdout)["largest_size"]


def in_process(finder: str) -> int:
    return int(python([*JOB, "--finder", finder]).stdout.splitlines()[-1])


def by_bisection() -> int:
    fits, fails = 1, None
    while fails is None or fails > max(fits + 1, 1.1 * fits):
        size = 2 * fits if fails is None else (fits + fails) // 2
        fits, fails = (
            (size, fails) if peaks_of(f"{' '.join(JOB)} --batch-size {size}") else (fits, size)
        )
    return fits


WAYS = {
    "memviz.fit(step)": lambda: in_process("memviz"),
    "Lightning's finder": lambda: in_process("lightning"),
    "memviz fit": by_fit,
    "a bisection by failures": by_bisection,
}

if __name__ == "__main__":
    for name, find in WAYS.items():
        began = time.perf_counter()
        print(f"{name:<26}{find():5} in {time.perf_counter() - began:5.1f} s", flush=True)
