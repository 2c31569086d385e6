"""What several test files share."""

import ctypes
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

import memviz
from memviz.capture.recorder import RECORDER
from memviz.devices.default import cuda_is_usable
from memviz.ledger.playback import EventBatch
from memviz.model import events

ROOT = Path(__file__).parents[2]
KiB, MiB = 2**10, 2**20
HAS_GPU = cuda_is_usable()


def program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    return pytest.skip(f"{names[0]} is not installed")


def run_python(code, *arguments, **environment):
    """Runs a file, or a string of code, in a fresh process, which must exit 0."""
    source = ["-P", code] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, *source, *arguments],
        env={**os.environ, "PYTHONPATH": paths, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


PRELUDE = "import memviz, threading, time, warnings; from tests.support.live import *\n"


def needs(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")


def needs_pytorch(minor):
    needs("torch")
    if int(importlib.metadata.version("torch").split(".")[1]) < minor:
        pytest.skip(f"needs PyTorch 2.{minor}")


def run_job(code, *arguments, **environment):
    """As `run_python`, and a string of code begins with the prelude."""
    if not isinstance(code, Path):
        code = PRELUDE + textwrap.dedent(code).lstrip("\n")
    return run_python(code, *arguments, **environment)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def in_threads(function, count=1):
    """Runs function(index) on each thread, switching between them as often as Python can."""
    threads = [threading.Thread(target=function, args=(n,), daemon=True) for n in range(count)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
    finally:
        sys.setswitchinterval(interval)
    assert not any(thread.is_alive() for thread in threads), "deadlock"


def figures(watch, name, device=None):
    (pool,) = (p for p in watch.summary().pools if p.name == name and device in (None, p.device))
    return pool


def events_since(cursor, *kinds):
    assert RECORDER.history.oldest <= cursor
    records = b"".join(page() for page in RECORDER.history.since(cursor))
    return [event for event in events.decode(records) if not kinds or event.kind in kinds]


def in_smaller_batches(batches, most):
    for first, _, unpack in batches:
        records = memoryview(unpack())
        for start in range(0, len(records), most * events.RECORD.size):
            part = records[start : start + most * events.RECORD.size]
            offset, count = (n // events.RECORD.size for n in (start, len(part)))
            yield EventBatch(first + offset, count, part.toreadonly)


def here(offset=0):
    """The caller's line, as a site."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


def _on_real_gpu(block):
    return HAS_GPU and isinstance(block.device, memviz.CudaDevice)


def fill(block, value):
    if _on_real_gpu(block):
        sys.modules["cupy"].cuda.runtime.memset(block.address, value, block.nbytes)
    else:
        ctypes.memset(block.address, value, block.nbytes)


def holds(block, value):
    copy, address = ctypes.create_string_buffer(block.nbytes), block.address
    if _on_real_gpu(block):
        runtime = sys.modules["cupy"].cuda.runtime
        runtime.memcpy(ctypes.addressof(copy), address, block.nbytes, runtime.memcpyDeviceToHost)
        address = ctypes.addressof(copy)
    return ctypes.string_at(address, block.nbytes) == bytes([value]) * block.nbytes
