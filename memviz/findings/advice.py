"""The advice at the end of a what-if, which is that of the summary wherever that gives any."""

import itertools
from collections.abc import Sequence

from memviz.analysis.finding import Finding
from memviz.findings.advisor import Advisor
from memviz.findings.choice import Setting, choose
from memviz.findings.remedies import Remedy, past_the_failure
from memviz.whatif.changes import change_to
from memviz.whatif.figures import Advice
from memviz.whatif.models import Model


def advise(
    settings: Sequence[Setting], advisor: Advisor, findings: Sequence[Finding]
) -> tuple[Advice | None, str]:
    """The advice, and the same in words. The advisor has made the findings."""
    workload = max(
        (workload for workload, _ in settings), key=lambda workload: workload.floor_bytes
    )
    name, is_as_recorded = workload.pool.name, all(room == each.room for each, room in settings)
    if not workload.can_change:
        return None, f"None: {name} can't be run on any of these allocators."
    if any(each.is_far_off for each, _ in settings):
        return None, "None: the run's own settings replay too far from its peak to trust any other."
    own = [finding for finding in findings if finding.pool == name]
    remedy = advisor.advised.get(name) if is_as_recorded else None
    if failure := next((f for f in own if f.kind == "out_of_memory"), None):
        remedy = remedy if is_as_recorded else _past_the_failures(settings, advisor)
        if remedy is None:
            return None, _why_none_helps(failure)
        return _advice(remedy.model, settings, None, f"A replay predicts that {remedy.effect}")
    if ruled_out := next((f for f in own if f.kind == "private_pools"), None):
        return None, _why_none_helps(ruled_out)
    choice = choose(settings, [remedy.model] if remedy else workload.options)
    if choice is None and remedy is not None:
        effect = f"A replay predicts that {remedy.effect}"
        return _advice(remedy.model, settings, remedy.saving_bytes, effect)
    if choice is None:
        return None, f"No setting helps. {_why_not(settings)}"
    peak = workload.scale.format(choice.peak_bytes)
    effect = f"fits, and reserves {peak} at most"
    if choice.saving_bytes is not None:
        effect = f"reserves {peak} at most, and saves {workload.scale.format(choice.saving_bytes)}"
    if len(settings) > 1:
        effect += f" over its {len(settings)} devices"
    words = f"In the replay, {choice.model.spec} {effect}"
    return _advice(choice.model, settings, choice.saving_bytes, words)


def _advice(
    model: Model, settings: Sequence[Setting], saving_bytes: int | None, effect: str
) -> tuple[Advice, str]:
    change = change_to(model, *settings[0])
    advice = Advice(model.spec, change.line, change.where, saving_bytes)
    return advice, f"{effect.replace('that it ', f'that {model.spec} ')}. Put this {change.where}:"


def _past_the_failures(settings: Sequence[Setting], advisor: Advisor) -> Remedy | None:
    """Under another capacity than the run's."""
    for workload, room in settings:
        if (needed := advisor.needs.get(workload.pool.number)) is not None:
            options = [model for model in workload.options if model != workload.recorded.model]
            return past_the_failure(workload, options, room, needed)
    return None


def _why_none_helps(finding: Finding) -> str:
    first, *rest = finding.message.split("\n")
    verdict = "is advised" if finding.figures.get("private_bytes") else "would let the job finish"
    fixes = itertools.dropwhile(lambda line: not line.startswith("Fix:"), rest)
    return f"No setting {verdict}. {first} " + "\n".join(fixes)


def _why_not(settings: Sequence[Setting]) -> str:
    for workload, room in settings:
        if room.capacity_bytes is not None and workload.least_bytes > room.capacity_bytes:
            return (
                f"The requests alone come to {workload.scale.format(workload.least_bytes)} on "
                f"{workload.pool.device}, so the program must hold less at once, or have more room."
            )
    for workload, room in settings:
        if workload.recorded.model and not workload.outcome(workload.recorded.model, room).fits:
            return "None that was tried fits in this capacity."
    if any(workload.requests.is_partial for workload, _ in settings):
        return "From an empty cache, none does clearly better on the part of the run that is kept."
    return "None that was tried reserves clearly less than the recorded one."
