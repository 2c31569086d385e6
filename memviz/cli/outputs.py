"""Prints and plots a command's result, and checks that an output replaces nothing of value."""

import errno
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memviz.api.opening import kind_of
from memviz.formats.files import resolved, written_whole
from memviz.formats.source import opened
from memviz.model.errors import FormatError
from memviz.model.progress import Progress

JSON_HELP = "print JSON, not tables"
PLOT_HELP = "also draw it, in a .png, .svg or .pdf file"


def print_result(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


def drawing_to(image: str | None) -> Callable[[Any], None]:
    """Checks `--plot` before the work begins. Returns a function that saves a result's plot."""
    if image is None:
        return lambda result: None
    if (kind := os.path.splitext(image)[1].lower()[1:]) not in ("png", "svg", "pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {image!r}.")
    check_that_nothing_is_lost(image)

    def draw(result: Any) -> None:
        with written_whole(image, overwrite=True) as out:
            result.plot().savefig(out, format=kind, dpi=150)

    return draw


def check_that_nothing_is_lost(output: str) -> None:
    target = resolved(output)
    with suppress(FileNotFoundError, FormatError), opened(str(target), 1, Progress()) as existing:
        if kind := kind_of(existing.start):
            message = f"That is {kind}, which an export does not replace"
            raise FileExistsError(errno.EEXIST, message, output)


def check_that_only_a_page_is_lost(output: str) -> None:
    check_that_nothing_is_lost(output)
    if (target := resolved(output)).suffix.lower() not in (".html", ".htm") and target.exists():
        with target.open("rb") as existing:
            if existing.read(15).lower() not in (b"", b"<!doctype html>"):
                raise FileExistsError(errno.EEXIST, "That exists, and is not HTML", output)
