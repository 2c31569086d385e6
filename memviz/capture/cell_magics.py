"""`%%time` and `%%capture` run a cell's body as code of its own. This finds its lines again."""

import ast
import functools
import linecache
import re
import sys
from collections.abc import Sequence
from typing import Any


def _body(shell: Any, number: int, magic: str) -> tuple[list[str], int]:
    """The lines that the magic runs, and how many of the cell's come before them."""
    typed = getattr(getattr(shell, "history_manager", None), "input_hist_raw", ())
    text = typed[number] if 0 < number < len(typed) else ""
    if not text.lstrip().startswith(magic) or text.split()[0] != magic:
        return [], 0
    lines = text.rstrip().splitlines()
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return (lines[filled[1] :], filled[1]) if len(filled) > 1 else ([], 0)


def captured(shell: Any, number: int, file: str) -> tuple[int, int]:
    """The cell that a file's code is in, and its offset there. IPython numbers a captured body
    as the next cell, or before version 9 as its own."""
    for cell in (number - 1, number):
        body, offset = _body(shell, cell, "%%capture")
        if body and _as_python("\n".join(body)) == "".join(linecache.getlines(file)).strip():
            return cell, offset
    return number, 0


@functools.lru_cache(maxsize=64)
def _as_python(body: str) -> str | None:
    """Not by the shell's own transformers, which may run the user's code."""
    transformers = sys.modules["IPython.core.inputtransformer2"]
    try:
        return str(transformers.TransformerManager().transform_cell(body)).strip()
    except Exception:  # then IPython could not run it either
        return None


def as_typed(code: str) -> str:
    """
    >>> as_typed("x = get_ipython().run_line_magic('time', 'np.ones(9)')")
    'x = %time np.ones(9)'
    """
    found = re.fullmatch(r"""(.*?)get_ipython\(\)\.run_line_magic\('(\w+)', (['"].*['"])\)""", code)
    try:
        return f"{found[1]}%{found[2]} {ast.literal_eval(found[3])}" if found else code
    except (SyntaxError, ValueError):
        return code


def timed_line(
    shell: Any, number: int, frames: Sequence[tuple[str, int, str]]
) -> tuple[int, str] | None:
    """The line that a `%%time` cell was running, and its code. The frames are innermost first."""
    body, offset = _body(shell, number, "%%time")
    lines = [line for file, line, _ in frames if file.startswith("<timed ")] if body else []
    if lines and 0 < lines[-1] <= len(body):
        return offset + lines[-1], body[lines[-1] - 1].strip()
    return None
