"""When each of a notebook's cells ran."""

import time
from collections import deque
from typing import Any

from memviz.capture.cell_names import before_a_cell
from memviz.model.readings import Cell

MAX_CELLS = 200


class CellTimes:
    def __init__(self) -> None:
        self._cells: deque[Cell] = deque(maxlen=MAX_CELLS)
        self._shell: Any = None
        self._number = self._nested = self.revision = 0

    def start(self, shell: Any) -> None:
        """It is called from a running cell, which becomes the first one."""
        self._shell = shell
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("pre_run_cell", before_a_cell)
        shell.events.register("post_run_cell", self._after)
        running = getattr(shell.displayhook, "exec_result", None)
        self._number = getattr(running, "execution_count", None) or shell.execution_count
        self._before()

    def stop(self) -> None:
        if self._shell is not None:
            self._shell.events.unregister("pre_run_cell", self._before)
            self._shell.events.unregister("pre_run_cell", before_a_cell)
            self._shell.events.unregister("post_run_cell", self._after)
            self._after()
            self._shell = None

    def _before(self, info: object = None) -> None:
        if self._cells and self._cells[-1].end_ns is None and not getattr(info, "store_history", 1):
            self._nested += 1  # as under %%capture
        else:
            self._cells.append(Cell(self._number, time.monotonic_ns(), None))

    def _after(self, result: object = None) -> None:
        """A cell's end is worth a new frame, but its start is not: it may change nothing."""
        if self._nested and result is not None:
            self._nested -= 1
        elif self._cells and self._cells[-1].end_ns is None:
            number = getattr(result, "execution_count", None) or self._number
            self._cells[-1] = Cell(number, self._cells[-1].start_ns, time.monotonic_ns())
            self._number = number + 1
            self.revision += 1

    def all(self) -> list[Cell]:
        return list(self._cells.copy())
