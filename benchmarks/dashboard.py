"""What the dashboard costs: `python benchmarks/dashboard.py`.

It needs the test tools, since the last part runs in JupyterLab in Chromium.
"""

import json
import random
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from workloads import many_lines

import memviz

FIRST_SECONDS, SECONDS, ROUNDS = 10, 60, 3
EVENTS, LIVE_BLOCKS = 10_000_000, 100_000


def small_arrays():
    a = np.ones(1024)
    return lambda: [a + a for _ in range(200)]


def while_busy(make_step):
    """The view thread's share of a core at first and in all, frames a second, the largest frame,
    and frames if idle. The costly parts have a budget that is spent at first and then earned."""
    sizes = []
    with memviz.watch("numpy") as watch:
        step, widget = make_step(), watch.widget()
        send = widget._send

        def measured(message, buffers=None):
            sizes.append(len(json.dumps(message)) + sum(map(len, buffers or ())))
            send(message, buffers)

        widget._send = measured
        (thread,) = (t for t in threading.enumerate() if t.name == "memviz-view")
        clock = time.pthread_getcpuclockid(thread.ident)
        start, shares = time.monotonic(), []
        for seconds in (FIRST_SECONDS, SECONDS):
            while time.monotonic() < start + seconds:
                step()
            shares.append(time.clock_gettime(clock) / seconds)
        frames = sizes.copy()
        watch._view.bring_up_to_date()
        sizes.clear()
        time.sleep(1)
        idle = len(sizes)
    thread.join()
    widget.close()
    return *shares, len(frames) / SECONDS, max(frames), idle


def write_long_recording(path):
    with memviz.watch("numpy", history_events=EVENTS + 10**6) as watch:
        step = many_lines(LIVE_BLOCKS)
        for _ in range((EVENTS + LIVE_BLOCKS) // 2):
            step()
    watch.save(path)


def in_the_browser(folder):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.support.jupyter import run_cell, running_lab, wait_until_idle

    write_long_recording(folder / "long.memviz")
    paints, lines, wholes, clicks, chance = [], [], [], [], random.Random(0)
    with running_lab(folder) as lab:
        for _ in range(ROUNDS):
            page = lab.open("import memviz", "memviz.open('long.memviz')")
            run_cell(page, 0)
            page.locator(".jp-InputPrompt", has_text="[1]").wait_for()
            start = time.perf_counter()
            run_cell(page, 1)
            page.wait_for_function("document.querySelector('.mv-layers path')", polling="raf")
            paints.append(time.perf_counter() - start)
            page.wait_for_function("document.querySelector('.mv-flame')", polling="raf")
            lines.append(time.perf_counter() - start)
            page.wait_for_function(
                "!document.querySelector('.memviz').textContent.includes('reading its events')",
                polling="raf",
            )
            wholes.append(time.perf_counter() - start)
            wait_until_idle(page)
            page.get_by_role("tab", name="Segments").click()
            chart = page.locator("[data-probe=timeline]").bounding_box()
            for _ in range(7):
                before = page.inner_text(".mv-segments header b")
                page.mouse.move(
                    chart["x"] + chance.uniform(90, chart["width"] - 30), chart["y"] + 99
                )
                start = time.perf_counter()
                page.mouse.down()
                page.mouse.up()
                page.wait_for_function(
                    "was => document.querySelector('.mv-segments header b').textContent !== was"
                    " && document.querySelector('.mv-live path')",
                    arg=before,
                    polling="raf",
                )
                clicks.append(time.perf_counter() - start)
            page.close()
    print(f"\n{EVENTS:,} events and {LIVE_BLOCKS:,} live blocks, in JupyterLab")
    print(f"  from opening to the first paint  {statistics.median(paints):.2f} s")
    print(f"  and to the lines and blocks      {statistics.median(lines):.2f} s")
    print(f"  and to each line over time       {statistics.median(wholes):.2f} s")
    print(f"  from a click to its blocks       {statistics.median(clicks):.2f} s")
    print(f"  and at worst                     {max(clicks):.2f} s")


def main():
    print(f"{'':24}of a core for 10 s   for 60 s   frames a second   largest   if idle")
    for name, make_step in (
        ("a + b on 1,024 floats", small_arrays),
        ("500 lines allocate", lambda: many_lines(10_000)),
    ):
        first, share, rate, size, idle = while_busy(make_step)
        print(f"{name:24}{first:18.1%}{share:11.1%}{rate:18.1f}{size / 1000:7.0f} KB{idle:10}")
    with tempfile.TemporaryDirectory() as folder:
        in_the_browser(Path(folder))


if __name__ == "__main__":
    main()
