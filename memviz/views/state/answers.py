"""Answers what a dashboard in a browser asks of its kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import memviz
from memviz.capture.own_arrays import own_arrays
from memviz.findings.answers import what_if
from memviz.history.run_data import RunData
from memviz.model.units import capacity_in
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.inspection import keepers_part, stacks_part
from memviz.views.state.part import Part


def answer(dashboard: DashboardState, question: dict[str, Any]) -> Part:
    run, number = dashboard.run, question["pool"]
    answers: dict[str, Callable[[], Part]] = {
        "moment": lambda: dashboard.moment(number, question["when"]),
        "zoom": lambda: dashboard.zoomed(number, *question["between"], by=question.get("by")),
        "whatif": lambda: replay(run, number, question.get("capacity") or None),
        "stack": lambda: stacks_part(run, [question["stack"]]),
        "keepers": lambda: keepers_part(run.keepers(question.get("address"))),
    }
    if not dashboard.has_pool(number):
        return {"missing": "That pool is gone."}
    return answers[question["about"]]()


def replay(run: RunData, number: int, capacity: int | str | None) -> Part:
    """Of other settings, and for a model also of checkpointing."""
    from memviz.views.state.whatif import whatif_part

    facts = next(place.facts for place in run.places() if place.ledger.number == number)
    try:
        asked = run, facts.name, facts.device, memviz.Recording, (), capacity_in(capacity)
        result, checkpointed = what_if(*asked), None
    except ValueError as error:
        return {"missing": str(error)}
    if facts.traits.has_autograd and run.peek().layers:
        with suppress(ValueError), own_arrays():
            from memviz.findings.checkpoints import what_if_checkpointed

            checkpointed = what_if_checkpointed(*asked, True)
    return whatif_part(result, checkpointed)
