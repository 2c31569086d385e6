"""What memviz adds to a Python's start: `python benchmarks/imports.py`."""

import statistics
import subprocess
import sys

ROUNDS = 31
TIMED = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
PTH = "import site; site.addpackage(site.getsitepackages()[0], 'memviz-autostart.pth', set())"


def main() -> None:
    variants = {
        "import numpy": "import numpy",
        "import memviz": "import memviz",
        "and all that watch() needs": "from memviz import watch",
        "its .pth file, with no variable set": PTH,
    }
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS):
        for name, code in variants.items():
            command = [sys.executable, "-c", TIMED.format(code)]
            times[name].append(float(subprocess.check_output(command)))
    for name, seconds in times.items():
        ratios = [a / b for a, b in zip(seconds, times["import numpy"], strict=True)]
        milliseconds, ratio = statistics.median(seconds) * 1e3, statistics.median(ratios)
        print(f"{name:<38}{milliseconds:7.2f} ms {ratio:6.3f}×")


if __name__ == "__main__":
    main()
