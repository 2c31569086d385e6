"""In a notebook, prints why a cell ran out of memory below its traceback."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memviz.analysis.finding import Finding
from memviz.analysis.summary import told
from memviz.api.failure_context import mark_uncaught, out_of_memory_in
from memviz.api.live_data import LiveData
from memviz.findings.answers import summary_of
from memviz.model.faults import report_fault
from memviz.model.tables import Table, Tabular


@dataclass(frozen=True, repr=False)
class _Answer(Tabular):
    findings: tuple[Finding, ...]

    def _tables(self) -> list[Table]:
        return told(self.findings, "memviz: why it ran out of memory")


def explain_errors(shell: Any, data: LiveData) -> Callable[[], None]:
    """Explains each cell's out-of-memory error, until the function that it returns is called."""
    began_ns = time.monotonic_ns()

    def before(info: object = None) -> None:
        nonlocal began_ns
        began_ns = time.monotonic_ns()

    def after(result: Any) -> None:
        try:
            if out_of_memory_in(getattr(result, "error_in_exec", None)) is not None:
                _display(_answer(data, began_ns))
        except Exception as error:
            report_fault("explaining an out-of-memory error", error)

    def end() -> None:
        shell.events.unregister("pre_run_cell", before)
        shell.events.unregister("post_run_cell", after)

    shell.events.register("pre_run_cell", before)
    shell.events.register("post_run_cell", after)
    return end


def explain_after_this_cell(shell: Any, data: LiveData) -> None:
    """For `with watch():`, which stops before the traceback prints. The answer is made now."""
    answer = _answer(data, 0)

    def after(result: Any) -> None:
        shell.events.unregister("post_run_cell", after)
        if out_of_memory_in(getattr(result, "error_in_exec", None)) is not None:
            _display(answer)

    shell.events.register("post_run_cell", after)


def _answer(data: LiveData, since_ns: int) -> _Answer | None:
    data.catch_up()
    if (here := mark_uncaught(data, since_ns)) is None:
        return None
    findings = [f for f in summary_of(data).findings if (f.pool, f.device) == here]
    return _Answer(
        tuple(f for kind in ("out_of_memory", "leak") for f in findings if f.kind == kind)
    )


def _display(answer: _Answer | None) -> None:
    from IPython.display import display

    if answer is not None:
        display(answer)  # type: ignore[no-untyped-call]
