"""What to call a notebook's cell, whose code IPython knows only by a hash of its text."""

from typing import Any

from memviz.capture._native import twin_files
from memviz.capture.cell_magics import captured
from memviz.model.sites import ipython_shell

_TWIN = "\0"

# By a file's name in stacks. A second cell with the same text gets a name of its own for that file.
_cells: dict[str, object] = {}
_last_numbers: dict[str, int] = {}
# By the front end's id of the cell.
_latest: dict[object, str] = {}


def before_a_cell(info: Any) -> None:
    """Is a listener for `pre_run_cell`."""
    shell, cell = ipython_shell(), getattr(info, "cell_id", None)
    if cell is None or not hasattr(shell, "kernel"):
        return
    file = shell.compile.get_code_name(info.raw_cell, "", 0)
    earlier = twin_files.get(file, file)
    name = file if _cells.setdefault(file, cell) == cell else f"{file}{_TWIN}{cell}"
    if name != earlier and (number := _number_of(file)) is not None:
        _last_numbers[earlier] = number
    _last_numbers.pop(name, None)
    _cells[name], _latest[cell] = cell, name
    twin_files.pop(file, None)
    if name != file:
        twin_files[file] = name


def file_of(name: str) -> str:
    return name.partition(_TWIN)[0]


def cell_of(name: str) -> tuple[int, str, int] | None:
    """The number of its run, its label, and the lines in it before the file's. It is looked up on
    reading, so that a cell that ran again goes by the number now beside it."""
    if (number := _number_of(name)) is None:
        return None
    number, offset = captured(ipython_shell(), number, file_of(name))
    edited = _latest.get(_cells.get(name), name)
    now = None if edited == name else _number_of(edited)
    label = f"Cell [{number}]" if now is None else f"Cell [{now}] (earlier run [{number}])"
    return number, label, offset


def _number_of(name: str) -> int | None:
    if name in _last_numbers:
        return _last_numbers[name]
    compiler: Any = getattr(ipython_shell(), "compile", None)
    known = hasattr(compiler, "format_code_name") and compiler.format_code_name(file_of(name))
    number = known[1].removeprefix("In").strip(" []") if known else ""
    return int(number) if number.isdecimal() else None
