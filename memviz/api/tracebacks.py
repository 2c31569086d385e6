"""In a notebook, prints why a cell ran out of memory below its traceback."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memviz.analysis.finding import Finding
from memviz.analysis.summary import Summary, told
from memviz.api.failure_context import mark_uncaught, out_of_memory_in
from memviz.model.faults import report_fault
from memviz.model.tables import Table, Tabular


@dataclass(frozen=True, repr=False)
class _Answer(Tabular):
    findings: tuple[Finding, ...]

    def _tables(self) -> list[Table]:
        return told(self.findings, "memviz: why it ran out of memory")


def explain_errors(
    shell: Any, catch_up: Callable[[], None], summary: Callable[[], Summary]
) -> Callable[[], None]:
    """Gives a function that ends it."""
    began_ns = [time.monotonic_ns()]

    def before(info: object = None) -> None:
        began_ns[0] = time.monotonic_ns()

    def after(result: Any) -> None:
        try:
            if out_of_memory_in(getattr(result, "error_in_exec", None)) is not None:
                catch_up()
                _display(_answer(summary, began_ns[0]))
        except Exception as error:
            report_fault("explaining an out-of-memory error", error)

    def end() -> None:
        shell.events.unregister("pre_run_cell", before)
        shell.events.unregister("post_run_cell", after)

    shell.events.register("pre_run_cell", before)
    shell.events.register("post_run_cell", after)
    return end


def explain_after_this_cell(
    shell: Any, catch_up: Callable[[], None], summary: Callable[[], Summary]
) -> None:
    """For a watch that the error is about to stop."""
    catch_up()
    answer = _answer(summary, 0)

    def after(result: Any) -> None:
        shell.events.unregister("post_run_cell", after)
        if out_of_memory_in(getattr(result, "error_in_exec", None)) is not None:
            _display(answer)

    shell.events.register("post_run_cell", after)


def _answer(summary: Callable[[], Summary], since_ns: int) -> _Answer | None:
    if (here := mark_uncaught(since_ns)) is None:
        return None
    findings = [f for f in summary().findings if (f.pool, f.device) == here]
    return _Answer(
        tuple(f for kind in ("out_of_memory", "leak") for f in findings if f.kind == kind)
    )


def _display(answer: _Answer | None) -> None:
    from IPython.display import display

    if answer is not None:
        display(answer)  # type: ignore[no-untyped-call]
