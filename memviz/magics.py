"""`%load_ext memviz`, which gives `%memviz` and `%%memviz`."""

import ast
import inspect
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.display import display

from memviz.api import watch as api
from memviz.api.cell_report import CellMeter
from memviz.libraries.choice import choose
from memviz.model.faults import report_fault
from memviz.model.sites import ipython_shell
from memviz.model.tables import printable
from memviz.model.traits import libraries as known_libraries

_USAGE = (
    "Use %memviz [LIBRARY]..., %memviz footer [on|off], %memviz stop, or %%memviz [LIBRARY]... as "
    f"a cell's first line. The libraries are {', '.join(known_libraries())}."
)


@magics_class
class MemvizMagics(Magics):
    _meter: CellMeter | None = None
    _has_footer = False

    @line_cell_magic
    def memviz(self, line: str, cell: str | None = None) -> Coroutine[Any, Any, None] | None:
        """Shows what holds your GPU memory.

        %memviz [LIBRARY]...     the dashboard of the running watch, or of a new one
        %memviz footer [on|off]  a line after each cell, with its peak and net change
        %memviz stop             stops the watch
        %%memviz [LIBRARY]...    runs the cell, and shows its peak, net change and top lines
        """
        __tracebackhide__ = True
        words = line.partition("#")[0].split()
        if cell is None and words in (["footer"], ["footer", "on"], ["footer", "off"]):
            self.set_footer(words[-1] != "off")
        elif cell is None and words == ["stop"]:
            if (running := api.running()) is not None:
                running.stop()
        elif not set(words) <= set(known_libraries()):
            raise UsageError(_USAGE)
        elif cell is None:
            _watch_of(words).show()
        else:
            compiled = _compiled(self.shell, cell)
            if any(code.co_flags & inspect.CO_COROUTINE for code in compiled):
                return self._measure_awaiting(words, compiled)
            self._measure(words, compiled)
        return None

    def _measure(self, libraries: list[str], compiled: list[CodeType]) -> None:
        assert self.shell is not None
        __tracebackhide__ = True
        with _measured(libraries):
            for code in compiled:
                exec(code, self.shell.user_global_ns, self.shell.user_ns)

    async def _measure_awaiting(self, libraries: list[str], compiled: list[CodeType]) -> None:
        assert self.shell is not None
        __tracebackhide__ = True
        with _measured(libraries):
            for code in compiled:
                if (rest := eval(code, self.shell.user_global_ns, self.shell.user_ns)) is not None:
                    await rest

    def set_footer(self, is_on: bool) -> None:
        assert self.shell is not None
        if is_on:
            _watch_of([])
        if is_on != self._has_footer:
            change = self.shell.events.register if is_on else self.shell.events.unregister
            change("pre_run_cell", self._before_cell)
            change("post_run_cell", self._after_cell)
        self._has_footer, self._meter = is_on, None

    def _before_cell(self, info: Any = None) -> None:
        is_measured = getattr(info, "raw_cell", "").lstrip().startswith("%%memviz")
        running = api.running()
        self._meter = None if running is None or is_measured else CellMeter(running)

    def _after_cell(self, result: object = None) -> None:
        meter, self._meter = self._meter, None
        try:
            if meter is not None and meter.watch.data.is_live and (report := meter.report()).pools:
                print(printable(report.in_one_line()))
        except Exception as error:
            report_fault("writing a cell's footer", error)


def _watch_of(libraries: list[str]) -> api.Watch:
    """The running one, unless it leaves out one of these."""
    running = api.running()
    if running is not None and set(libraries) <= set(running.data.libraries):
        return running
    return api.watch(*libraries)


def await_if_needed(lines: list[str]) -> list[str]:
    """An input transformer that awaits `%%memviz` if its body awaits, as IPython would not."""
    shell, start = ipython_shell(), "get_ipython().run_cell_magic('memviz', "
    if len(lines) != 1 or not lines[0].startswith(start):
        return lines
    _, body = ast.literal_eval(f"({lines[0].removeprefix(start)}")
    awaits = shell.should_run_async(body, transformed_cell=shell.transform_cell(body))
    return [f"await {lines[0]}"] if awaits else lines


@contextmanager
def _measured(libraries: list[str]) -> Iterator[None]:
    """Measures with a separate watch, so that the cell may start or stop the user's."""
    __tracebackhide__ = True
    targets, running = choose(tuple(libraries)), api.running()
    if running is not None and not libraries:
        targets = targets._replace(libraries=running.data.libraries)
    with api.Watch(targets, None) as watch:
        meter = CellMeter(watch)
        try:
            yield
        finally:
            display(meter.report())  # type: ignore[no-untyped-call]


def _compiled(shell: Any, cell: str) -> list[CodeType]:
    """Compiles the body as the cell's own code: lines keep their numbers, and errors end it."""
    __tracebackhide__ = True
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT * shell.autoawait):
        return _compile(shell, cell)


def _compile(shell: Any, cell: str) -> list[CodeType]:
    __tracebackhide__ = True
    number = getattr(shell.displayhook.exec_result, "execution_count", shell.execution_count)
    dropped = cell[: len(cell) - len(cell.lstrip())].count("\n")  # IPython drops blank first lines
    source = "\n" * (1 + dropped) + shell.transform_cell(cell)
    name = shell.compile.cache(source, number, raw_code=f"%%memviz\n{cell}")
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and last.end_lineno:
        rest = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
        if not rest.lstrip().startswith(b";"):
            shown = shell.compile(ast.Interactive([tree.body.pop()]), name, "single")
            return [shell.compile(tree, name, "exec"), shown]
    return [shell.compile(tree, name, "exec")]
