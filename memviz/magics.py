"""`%load_ext memviz`, which gives `%memviz` and `%%memviz`."""

import ast
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.display import display

from memviz.api import watch as api
from memviz.api.cell_report import CellMeter
from memviz.libraries.choice import choose
from memviz.model.faults import report_fault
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
    def memviz(self, line: str, cell: str | None = None) -> None:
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
            self._measure(words, cell)

    def _measure(self, libraries: list[str], cell: str) -> None:
        assert self.shell is not None
        __tracebackhide__ = True
        running, compiled = api.running(), _compiled(self.shell, cell)
        # A watch of its own, so that the cell may start or stop the user's.
        targets = choose(tuple(libraries))
        if running is not None and not libraries:
            targets = targets._replace(libraries=running.data.libraries)
        watch = api.Watch(targets, None)
        meter = CellMeter(watch)
        try:
            for code in compiled:
                exec(code, self.shell.user_global_ns, self.shell.user_ns)
        finally:
            try:
                display(meter.report())  # type: ignore[no-untyped-call]
            finally:
                watch.stop()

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


def _compiled(shell: Any, cell: str) -> list[CodeType]:
    """As the cell's own code, so that its lines keep their numbers and an error ends the cell."""
    __tracebackhide__ = True
    number = getattr(shell.displayhook.exec_result, "execution_count", shell.execution_count)
    dropped = cell[: len(cell) - len(cell.lstrip())].count("\n")  # IPython drops blank first lines
    source = "\n" * (1 + dropped) + shell.transform_cell(cell)
    if shell.should_run_async(cell, transformed_cell=source):
        raise UsageError("%%memviz can't run a cell that awaits. Use %memviz footer for it.")
    name = shell.compile.cache(source, number, raw_code=f"%%memviz\n{cell}")
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and last.end_lineno:
        rest = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
        if not rest.lstrip().startswith(b";"):
            shown = shell.compile(ast.Interactive([tree.body.pop()]), name, "single")
            return [shell.compile(tree, name, "exec"), shown]
    return [shell.compile(tree, name, "exec")]
