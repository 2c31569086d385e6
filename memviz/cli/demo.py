"""`memviz demo`: real array work under a watch. Its lines count as the user's own."""

import argparse
import importlib
from types import ModuleType
from typing import Any

import numpy as np

import memviz
from memviz.cli.outputs import check_that_only_a_page_is_lost


def add_demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="OUT", help="also write its dashboard to an HTML file")


def demo(options: argparse.Namespace) -> None:
    if (report := options.report) is not None:
        check_that_only_a_page_is_lost(report)
    watch = memviz.watch()
    frames = memviz.BucketPool(name="frames", rounding="round")
    solver = memviz.ArenaPool(name="solver", init_bytes=64 * 2**20)
    on_gpu = isinstance(frames.device, memviz.CudaDevice)
    xp = importlib.import_module("cupy") if on_gpu else np
    print(f"Running on {frames.device.name}, with {'CuPy' if on_gpu else 'NumPy: no usable GPU'}.")

    with watch:
        signal = xp.sin(xp.arange(2**20, dtype="float32") / 50)
        with frames.install():
            spectra = analyse(xp, signal)
        with solver.install():
            error = fit(xp, signal, memviz.SyncedMemory(4 * 256, name="weights"))
        segments = solver.segments()
    print(
        f"Kept {len(spectra)} spectra, and fitted 256 weights to a relative error of {error:.0e}."
    )
    print("", watch.summary(), "", frames.buckets(), "", segments, sep="\n")
    if report is not None:
        watch.report(report, overwrite=True)
        print(f"\nThe dashboard of this run is in {report}. Open it in a browser.")


def analyse(xp: ModuleType, signal: Any) -> list[Any]:
    """FFTs of windows of several lengths, of which every tenth is kept."""
    spectra = []
    for step in range(60):
        window = signal[: 2 ** (15 + step % 6)]
        power = xp.abs(xp.fft.rfft(window))
        if step % 10 == 9:
            spectra.append(xp.sort(power))
    return spectra


def fit(xp: ModuleType, signal: Any, weights: memviz.SyncedMemory) -> float:
    """Gradient descent on the device, with the weights clipped on the host now and then."""
    rng = xp.random.default_rng(0)
    inputs = rng.standard_normal((8192, 256), "float32")
    truth = signal[:256]
    targets = inputs @ truth
    for step in range(50):
        current = weights.mutable_gpu_data(dtype="float32")
        residual = inputs @ current - targets
        current -= inputs.T @ residual / (2 * len(inputs))
        if step % 10 == 9:
            on_host = weights.mutable_cpu_data(dtype="float32")
            on_host.clip(-1, 1, out=on_host)
    return float(xp.linalg.norm(weights.gpu_data(dtype="float32") - truth) / xp.linalg.norm(truth))
