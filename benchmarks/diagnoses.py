"""How often the setting advised at a failure lets the job finish: `python benchmarks/diagnoses.py`.

It takes complete PyTorch runs, those in tests/data unless files are given. Each is replayed under
many caps. Where that fails, memviz diagnoses the replay up to the failure, and the whole run is
then replayed with the setting that it advised.
"""

import sys
from collections import Counter
from pathlib import Path

import memviz

CAPS = 40
EXPANDABLE = "pytorch:expandable_segments:True"
DATA = Path(__file__).parents[1] / "tests" / "data"


def outcomes(run: memviz.Recording) -> Counter[str]:
    def replay(allocator: str, cap: int):
        return run.what_if(allocator, capacity_bytes=cap, pool="pytorch").candidates[0]

    counts: Counter[str] = Counter()
    (baseline,) = run.what_if("pytorch", pool="pytorch").baselines
    low, high = baseline.floor_bytes * 6 // 10, baseline.replayed_peak_reserved_bytes
    for cap in range(low, high, (high - low) // CAPS):
        if (failed := replay("pytorch", cap)).fits:
            continue
        result = failed.open().what_if()
        if result.advice is not None:
            counts["right" if replay(result.advice.allocator, cap).fits else "wrong"] += 1
        else:
            counts["missed" if replay(EXPANDABLE, cap).fits else "full"] += 1
    return counts


def main() -> None:
    files = sys.argv[1:] or [DATA / "pytorch" / "varlen.pickle.gz", *DATA.glob("complete/*.memviz")]
    columns = ("right", "wrong", "missed", "full")
    print(
        f"{'run':32}{'advised:':>9}{columns[0]:>6}{columns[1]:>6}  none:{columns[2]:>7}{'full':>6}"
    )
    total: Counter[str] = Counter()
    for file in [*sorted(files, key=str), None]:
        counts = total.copy() if file is None else outcomes(memviz.open(file))
        total += counts
        right, wrong, missed, full = (counts[column] for column in columns)
        print(f"{Path(file or 'all').name:41}{right:6}{wrong:6}{missed:14}{full:6}", flush=True)


if __name__ == "__main__":
    main()
