"""Runs the jobs of `benchmarks/jobs` in processes of their own, several at once."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

JOBS = Path(__file__).with_name("jobs")
AT_ONCE = int(os.environ.get("AT_ONCE", os.cpu_count() or 1))
MiB = 2**20


def python(words: list[str], **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=JOBS, env=environment, capture_output=True, text=True)


def peaks_of(command: str, recording: Path | None = None, **variables: str) -> dict | None:
    """The library's own, or None if the job ran out of memory."""
    watched = ["-m", "memviz", "run", "--overwrite", "-o", str(recording)] if recording else []
    result = python([*watched, *shlex.split(command)], **variables)
    if result.returncode and "OutOfMemoryError" not in result.stderr:
        raise RuntimeError(f"{command} failed:\n{result.stderr[-2000:]}")
    return None if result.returncode else json.loads(result.stdout.splitlines()[-1])


def side_by_side(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(threads.map(work, items))
