"""What to say of a request that ran out of memory, by the pool's state at that moment."""

import dataclasses
from collections.abc import Iterator

from memviz.analysis.case import Case
from memviz.analysis.finding import Finding, as_layer, as_site, at, fix_lines, listed
from memviz.analysis.layers import LayerNode
from memviz.analysis.phases import BACKWARD, LOAD, OPTIMISER
from memviz.findings import fragmentation, levers, surroundings
from memviz.findings.advisor import Advisor, Fix
from memviz.findings.failed_step import failed_step
from memviz.findings.fit_command import Command
from memviz.findings.leak_rules import has_moved_on
from memviz.findings.roles import GRADIENTS, STATE
from memviz.findings.verdict import Verdict
from memviz.model.culprits import FailedStep
from memviz.model.evidence import FailureContext, Neighbour
from memviz.model.readings import EVALUATING, SAVING
from memviz.model.sites import shorten
from memviz.model.traits import traits_of
from memviz.model.units import counted, format_bytes


def recovered(case: Case, contexts: list[FailureContext]) -> Finding:
    count, last = sum(context.repeats for context in contexts), contexts[-1]
    size, label = last.requested_bytes or 0, case.label(last.stack)
    return case.finding(
        "recovered",
        label,
        0,
        f"A request for {format_bytes(size)} failed{at(label)}, and the program went on "
        f"({case.place}).",
        f"That was the last of {count:,} such failures. "
        * (count > 1)
        + f"The pool had {format_bytes(last.in_use_bytes)} in use and "
        f"{format_bytes(last.reserved_bytes - last.in_use_bytes)} cached.",
        "If a library was probing for memory, as cuDNN and batch size finders do, all is well.",
        failures=count,
        requested_bytes=size,
    )


def explain(case: Case, verdict: Verdict, advisor: Advisor) -> Finding:
    context, survey = verdict.context, verdict.context.survey
    knows_layout = survey is not None and not context.unattributed_reserved_bytes
    layout = survey if knows_layout and case.pool.detail == "segments" else None
    plans = surroundings.plan_bytes_at(case, context)
    fix: Fix | None
    if verdict.cause == "fragmentation":
        why, fix = "the pool was fragmented", _for_fragmentation(case, verdict, advisor)
    else:
        why, fix = _for_a_full_pool(case, verdict, advisor, plans)
    step = failed_step(case, verdict, advisor) if fix is None else None
    lines, changes = (
        (fix_lines("Fix: ", fix.text), ()) if fix else levers.advise(case, verdict, step)
    )
    finding = case.finding(
        "out_of_memory",
        case.label(context.stack),
        max(context.requested_bytes or 0, context.reserved_bytes),
        _headline(case, verdict, why),
        _state(case, context, knows_layout=layout is not None),
        *_evidence(case, verdict, plans, step),
        *lines,
        requested_bytes=context.requested_bytes,
        in_use_bytes=context.in_use_bytes,
        reserved_bytes=None if "reserved_bytes" in case.pool.unknown else context.reserved_bytes,
        releasable_bytes=layout.releasable_bytes if layout else None,
        stranded_bytes=layout.stranded_bytes if layout else None,
        private_bytes=layout.private_bytes if layout else None,
        largest_free_bytes=layout.largest_free_bytes if layout else None,
        device_free_bytes=context.device_free_bytes,
        limit_bytes=context.limit_bytes or None,
        plan_cache_bytes=plans or None,
        predicted_saving_bytes=fix.saving_bytes if fix else None,
        estimated_need_bytes=step.need if step else None,
    )
    layer = case.layers.layer(context.label)
    return dataclasses.replace(
        finding,
        cause=verdict.cause,
        capped=verdict.capped,
        layer=layer and layer.name,
        changes=changes,
    )


def _headline(case: Case, verdict: Verdict, why: str) -> str:
    context, request = verdict.context, "A request"
    if context.requested_bytes is not None:
        size = format_bytes(context.requested_bytes)
        request += f" for a segment of {size}" if context.is_rounded else f" for {size}"
    where = " before the watch began" if context.is_earlier else _place(case, context)
    if (activity := case.activity_at(context.time_ns)) in (EVALUATING, SAVING):
        where += f" during {activity}"
    cap = f"capped at {format_bytes(context.limit_bytes)}" if context.limit_bytes else "under a cap"
    pool = f"{case.place}, {cap}" if verdict.capped else case.place
    return f"{request} failed{where} because {why} ({pool})."


def _place(case: Case, context: FailureContext) -> str:
    label, layer = case.label(context.stack), case.layers.layer(context.label)
    phase = case.phase(context.stack)
    if not context.label or not (layer or phase in (BACKWARD, OPTIMISER)):
        return at(label)
    doing = {BACKWARD: "the backward pass", OPTIMISER: "the optimiser's step", LOAD: "loading"}
    what = doing.get(phase, "the forward pass") + (f" of {layer.title}" if layer else "")
    facts = [shorten(label)] if as_site(label) else []
    if context.steps or (context.steps == 0 and phase in (BACKWARD, OPTIMISER)):
        facts.append(f"step {context.steps + 1:,}")
    return f" in {what}" + f" ({', '.join(facts)})" * bool(facts)


def _state(case: Case, context: FailureContext, *, knows_layout: bool) -> str:
    when = "When the watch began" if context.is_earlier else "At that moment"
    parts = [f"{format_bytes(context.in_use_bytes)} in use"]
    if knows_layout and context.survey is not None:
        parts.append(f"{format_bytes(context.survey.releasable_bytes)} releasable")
        parts.append(f"{format_bytes(context.survey.stranded_bytes)} stranded")
        if context.survey.private_bytes:
            parts.append(f"{format_bytes(context.survey.private_bytes)} cached in private pools")
        parts.append(f"largest free block {format_bytes(context.survey.largest_free_bytes)}")
    elif "reserved_bytes" not in case.pool.unknown and case.pool.detail != "blocks":
        parts.append(f"{format_bytes(context.reserved_bytes - context.in_use_bytes)} cached")
    if context.device_free_bytes is not None:
        parts.append(f"{format_bytes(context.device_free_bytes)} free on the device")
    return f"{when}: {', '.join(parts)}."


def _lines(case: Case, context: FailureContext, field: str) -> list[tuple[str, int]]:
    holdings = context.survey.holdings if context.survey else ()
    found = case.by_site((row.stack, getattr(row, field)) for row in holdings)
    return found if any(as_site(label) for label, _ in found) else []


def _evidence(case: Case, verdict: Verdict, plans: int, step: FailedStep | None) -> Iterator[str]:
    context, roles, growth = verdict.context, verdict.roles, verdict.growth
    if held := list(context.holders) or _lines(case, context, "in_use_bytes"):
        yield f"Held most by: {listed(held)}."
    # A model's own roles and layers tell more than its variables do.
    if held and not (roles.held or growth) and (kept := case.kept_by([held[0][0]])):
        yield kept
    if roles.held:
        yield f"By role{', estimated' * (not roles.is_exact)}: {listed(roles.largest_first(), 10)}."
    if groups := case.by_layer(context.survey.labelled if context.survey else ()):
        yield f"By layer: {', '.join(map(_sized, groups[:3]))}."
    if plans:
        yield f"Cached FFT plans hold {format_bytes(plans)} of what is in use."
    if roles.to_come:
        is_told = context.training is not None and context.training.state_bytes is not None
        state = "of optimiser state" + ", if that is Adam's" * (not is_told)
        names = {GRADIENTS: "of gradients", STATE: state}
        parts = (f"{format_bytes(roles.to_come[r])} {names[r]}" for r in names if roles.to_come[r])
        yield f"Still to come in this step: about {' and '.join(parts)}."
    if growth is not None:
        what = f"{growth.name or 'the memory allocated'}{growth.place}"
        top = format_bytes(growth.top_bytes)
        ongoing = "" if has_moved_on(growth.growths[0], context) else ", and was still growing"
        grew = f"{what[0].upper()}{what[1:]} grew to {top}{ongoing}."
        yield f"{grew} {growth.evidence or ''}".rstrip()
        if kept := growth.kept_by:
            yield kept
    elif verdict.rising_rounds:
        yield f"Each of the last {verdict.rising_rounds} steps was larger than the one before."
    elif step is not None and step.need > step.ceiling:
        about = "about" if step.is_whole else "at least"
        yield (
            f"The whole step needs {about} {format_bytes(step.need)}, so {about} "
            f"{format_bytes(step.need - step.ceiling)} must go."
        )
    elif verdict.cause == "full" and verdict.rest_bytes and not roles.to_come:
        yield (
            f"The job could have gone on to need about "
            f"{format_bytes(verdict.needed_bytes)}, even with nothing stranded."
        )
    pins = _lines(case, context, "pinned_bytes") if verdict.cause == "fragmentation" else []
    if pins and context.survey:
        segments = counted(context.survey.pinned_segments, "segment")
        yield f"Live blocks keep {segments} from being released. Stranded by: {listed(pins)}."
    if (others := _others(context)) and not verdict.capped:
        yield f"Also on the device: {listed(others, 5)}."


def _sized(node: LayerNode) -> str:
    about = f" ({len(node.repeats)} layers)" if len(node.repeats) > 1 else ""
    about = " (its own code)" if node.lacks_children else about
    return f"{as_layer(node.name)} {format_bytes(node.bytes)}{about}"


def _for_fragmentation(case: Case, verdict: Verdict, advisor: Advisor) -> Fix:
    context, survey = verdict.context, verdict.context.survey
    is_releasable = survey is not None and survey.releasable_bytes > survey.stranded_bytes
    if is_releasable and not (context.is_earlier or case.pool.traits.flushes_before_failing):
        advisor.rule_out_settings(case)
        return Fix(f"call {case.release_call} first: this pool does not release by itself")
    holdings = survey.holdings if survey else ()
    rounding = sum(row.in_use_bytes - row.requested_bytes for row in holdings)
    by_hand = fragmentation.by_hand(case, holdings, advisor)
    fix = advisor.fix_failure(case, verdict.needed_bytes - rounding, by_hand)
    if fix.saving_bytes is not None and advisor.varying_sizes(case):
        return fix._replace(text=f"{fix.text}. An input larger than any so far can still fail")
    return fix


def _for_a_full_pool(
    case: Case, verdict: Verdict, advisor: Advisor, plans: int
) -> tuple[str, Fix | None]:
    """Why it failed, as a clause, and the fix, unless the work is simply too large."""
    context, growth = verdict.context, verdict.growth
    is_device = not verdict.capped and context.device_free_bytes is not None
    room = "the device" if is_device else "the pool"
    short = (context.requested_bytes or 0) - verdict.room_bytes - verdict.lost_bytes
    if _exceeds_the_device(case, verdict):
        fix = "this one request is more than the device has, so check its shape"
        return "it is larger than the device", Fix(fix)
    if not verdict.capped and (making_room := _making_room(case, context, short, advisor)):
        return f"{room} was full", Fix(making_room)
    if verdict.is_of_private_pools:
        owner, fix = fragmentation.private_pools_advice(case)
        return f"{owner} held {format_bytes(verdict.private_bytes)} of {room}", Fix(fix)
    if plans >= max(short, context.in_use_bytes / 4, 1):
        return f"cached FFT plans had filled {room}", Fix(surroundings.plan_cache_fix(case))
    if growth is not None and verdict.is_leak:
        return f"a leak{at(growth.label)} had filled {room}", Fix(growth.fix())
    if growth is not None:
        what = growth.name or f"growing memory{at(growth.label)}"
        return f"{what} had filled {room}", Fix(growth.fix(Command.of(case, context).advice()))
    return f"{room} was full", None


def _exceeds_the_device(case: Case, verdict: Verdict) -> bool:
    context = verdict.context
    could_have = verdict.ceiling_bytes + sum(nbytes for _, nbytes in _others(context))
    if context.device_free_bytes is None:
        could_have = case.pool.capacity_bytes or 2**40  # not known, so only the absurd
    return (context.requested_bytes or 0) >= could_have and not verdict.capped


def _cached(neighbour: Neighbour) -> int:
    return neighbour.reserved_bytes - neighbour.in_use_bytes


def _others(context: FailureContext) -> list[tuple[str, int]]:
    parts = [
        (f"{pool.name} ({format_bytes(_cached(pool))} of it cached)", pool.reserved_bytes)
        for pool in context.neighbours
    ]
    parts.append(("outside the pools", context.outside_bytes or 0))
    parts.append(("other processes", context.other_processes_bytes or 0))
    return sorted((part for part in parts if part[1]), key=lambda part: -part[1])


def _making_room(case: Case, context: FailureContext, short: int, advisor: Advisor) -> str | None:
    """Where what fills the device is not this pool's own blocks."""
    idle = max(context.neighbours, key=_cached, default=None)
    if idle is not None and _cached(idle) >= max(short, context.reserved_bytes / 10, 1):
        if fix := traits_of(idle.name).preallocation_fix:
            return f"{idle.name} holds {format_bytes(_cached(idle))} that it does not use. {fix}"
        return (
            f"the cache of {idle.name} holds what this needs. Call "
            f"{traits_of(idle.name).release_call} "
            "before this line, or have both libraries share one pool"
        )
    others, outside = context.other_processes_bytes or 0, context.outside_bytes or 0
    busy = max(context.neighbours, key=lambda pool: pool.in_use_bytes, default=None)
    largest = max(others, outside, busy.in_use_bytes if busy else 0)
    if largest < max(short, context.in_use_bytes, 1):
        return None
    if largest == others:
        return "other processes fill the device. Stop them (nvidia-smi lists them), or use another"
    if busy is not None and largest == busy.in_use_bytes:
        return f"the blocks of {busy.name} fill the device, so free some of those first"
    advice = surroundings.outside_advice(case.reading, [case], advisor)
    return f"memory outside the pools fills the device. {advice[0].upper()}{advice[1:]}"
