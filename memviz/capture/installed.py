"""Tells the files of packages that pip has put outside `site-packages`, as `--target` does."""

import csv
import functools
import glob
import os
from contextlib import suppress


@functools.lru_cache(maxsize=2048)
def is_installed(file: str) -> bool:
    """Whether a folder above it has a distribution that lists it. An editable one lists none of
    its sources, so stays the user's own."""
    folder = path = os.path.abspath(file)
    while folder != (folder := os.path.dirname(folder)):
        if os.path.relpath(path, folder) in _sources_listed_in(folder):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _sources_listed_in(folder: str) -> frozenset[str]:
    sources: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with suppress(OSError, ValueError, csv.Error), open(record, encoding="utf-8") as file:
            sources.update(row[0] for row in csv.reader(file) if row and row[0].endswith(".py"))
    return frozenset(sources)
