"""Ranks the changes that could make a step fit, by what each would save."""

from collections.abc import Iterator

from memviz.analysis.case import Case
from memviz.analysis.finding import Change, fix_lines
from memviz.findings.fit_command import Command
from memviz.findings.verdict import Verdict
from memviz.model.culprits import FailedStep, Lever
from memviz.model.units import format_bytes

MOST_CHANGES = 3
# The share of the ceiling that a change must leave free to be called enough: for the activations,
# whose blocks come and go, and for the rest.
SPARE_FOR_ACTIVATIONS, SPARE = 0.25, 0.03


def is_enough(step: FailedStep) -> bool | None:
    """Whether a step fits. None if that is too close to tell."""
    if step.need > step.ceiling:
        return False
    passes = step.activations * (1 + SPARE_FOR_ACTIVATIONS) + step.held_gradients
    fits = max(step.need, step.lasting + passes) <= (1 - SPARE) * step.ceiling
    return True if fits and step.is_whole else None


def advise(
    case: Case, verdict: Verdict, step: FailedStep | None
) -> tuple[list[str], tuple[Change, ...]]:
    """The last lines of the finding, and the same as data."""
    command = Command.of(case, verdict.context)
    ranked = _ranked(case, step) if step else []
    lines = list(_told(case, step, command, ranked)) if step and ranked else []
    context = verdict.context
    if not lines and context.is_earlier and context.in_use_bytes < verdict.ceiling_bytes / 2:
        fix = "what filled the pool has since been freed, so run the work again to see what it was"
        lines = fix_lines("Fix: ", fix)
    if not lines:
        fix = "free some of that sooner, or work in smaller parts"
        lines = fix_lines("Fix: ", fix + command.advice() * ((command.batch or 0) > 1))
    if verdict.capped:
        call = f" ({call})" if (call := case.pool.traits.cap_call) else ""
        lines.append(f"Or raise the cap{call}, since the device has room.")
    return lines, tuple(change for _, change in ranked)


def _told(
    case: Case, step: FailedStep, command: Command, ranked: list[tuple[Lever, Change]]
) -> Iterator[str]:
    """The first is the fix. Any other is advised only if it may be enough."""
    facts, (best, first) = _facts(step, command), ranked[0]
    shown = ranked[: 1 if best.is_free and first.is_enough else MOST_CHANGES]
    for number, (lever, change) in enumerate(shown):
        words, newline, code = case.fix_among(lever.fixes, **facts).partition("\n")
        before, stop, last = words.rpartition(". ") if code else (words, "", "")
        if number and change.is_enough is False:
            saving = format_bytes(change.saving_bytes)
            yield f"It is not enough to {before.partition('. ')[0]}, which saves about {saving}."
            continue
        if outlook := _outlook(lever, change, step):
            words = f"{before}. {outlook}{stop}{last}"
        lead = "Or " if number else f"Fix: {lever.why.format(**facts)}, so "
        yield from fix_lines(lead, words + newline + code)


def _ranked(case: Case, step: FailedStep) -> list[tuple[Lever, Change]]:
    found = []
    for lever in case.pool.traits.levers:
        after = lever.after(step) if lever.applies(step) else step
        if after is None:
            found.append((lever, Change(lever.name, None, None)))
        elif after is not step:
            found.append((lever, Change(lever.name, step.need - after.need, is_enough(after))))

    def rank(pair: tuple[Lever, Change]) -> tuple[int, ...]:
        lever, change = pair
        is_short, is_free = change.is_enough is False, lever.is_free
        return is_short, not is_free, change.is_enough is None, -(change.saving_bytes or 0)

    # What saves nothing by itself only matters once the rest has gone.
    found = [pair for pair in found if pair[1].saving_bytes != 0] or found
    return sorted(found, key=rank)


def _outlook(lever: Lever, change: Change, step: FailedStep) -> str | None:
    if not change.saving_bytes:
        return None
    saves = f"{lever.measure} saves {'about' if step.is_whole else 'at least'} "
    if lever.measure != Lever.measure and step.batch is None:
        if not step.is_whole:
            return None
        saves = "That saves up to "
    verdict = {True: ", which is enough", False: ", which is not enough by itself", None: ""}
    return f"{saves}{format_bytes(change.saving_bytes)}{verdict[change.is_enough]}"


def _facts(step: FailedStep, command: Command) -> dict[str, str]:
    is_largest = step.activations >= max(step.weights, step.state, step.gradients)
    return {
        "fixed": format_bytes(step.fixed),
        "logits": format_bytes(step.logits),
        "activations_are_too_large": (
            "the largest part is activations" if is_largest else "the activations did not fit"
        ),
        "accumulate": ", and accumulate gradients to make up for it" * step.is_training,
        "fit": _smaller_batch(step) if step.sizes_vary else command.advice(),
        "layers": step.layers or "its largest layers",
        "whatif": _WHAT_IF[command.is_in_a_notebook] * bool(step.layers),
    }


_WHAT_IF = {
    False: ". On a recording of the job, this gives the lines to paste:\n"
    "memviz whatif FILE --checkpoint",
    True: ". This gives the lines to paste:\nwatch.what_if(checkpoint=True)",
}


def _smaller_batch(step: FailedStep) -> str:
    """`memviz fit` sees only the first steps, and a later input may be half as large again."""
    room = (1 - SPARE) * step.ceiling - step.lasting - step.held_gradients
    share = room / (1.5 * (1 + SPARE_FOR_ACTIVATIONS) * max(step.activations, 1))
    size = f", so try a batch of {int(share * (step.batch or 0))}" * (
        share * (step.batch or 0) >= 1
    )
    return f". The inputs vary, and a later one may be larger{size}"
