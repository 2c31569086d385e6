"""Works out what the whole of a step that failed needs, from the failed run alone."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from memviz.analysis.case import Case
from memviz.analysis.phases import BACKWARD, FORWARD, LOAD, OPTIMISER
from memviz.findings import roles
from memviz.findings.advisor import Advisor
from memviz.findings.fit_command import Command
from memviz.findings.growth import GENERATION, JOINING, mentions, model_frames
from memviz.findings.verdict import Verdict
from memviz.model.culprits import FailedStep
from memviz.model.evidence import FailureContext, LabelledHolding
from memviz.model.labels import Role, layer_in, role_in
from memviz.model.readings import EVALUATING

LEAST_BLOCKS_OF_A_GRAPH, LEAST_LAYERS_OF_A_GRAPH = 12, 6
LEAST_COLLECTED = 8
# A plainer choice of layers wins if it saves this share of what the best one does.
GOOD_ENOUGH = 0.8

_NO_GRAD = rf":decorate_context$|{GENERATION}"
_LOSS = r"/loss(_utils)?\.py:|:cross_entropy$"
_HEADS = ("lm_head", "output_projection", "embed_out")
_INFERENCE = r":_*(eval|valid|test_step|predict|infer)\w*$"
_FOREACH = r":_multi_tensor_\w+$"


@dataclass(frozen=True)
class Repeats:
    """Some layers, each with its activations once the forward pass is whole."""

    activations: dict[str, int]
    to_come: int
    input_bytes: int
    """About what one of them takes as its input, and so keeps if it is checkpointed."""

    @classmethod
    def of(cls, case: Case, context: FailureContext, names: Sequence[str]) -> "Repeats":
        held: defaultdict[Role, Counter[str]] = defaultdict(Counter)
        sizes: list[int] = []
        within = case.layers.finder(names)
        for row in context.survey.labelled if context.survey else ():
            if (name := within(row.label)) is not None:
                held[role_in(row.label)][name] += row.in_use_bytes
                if role_in(row.label) == Role.ACTIVATION:
                    sizes.append(row.in_use_bytes // max(row.blocks, 1))
        made, weights = held[Role.ACTIVATION], held[Role.PARAMETER]
        whole, failing = dict(made), within(context.label)
        if failing is not None and case.phase(context.stack) == FORWARD:
            made[failing] += context.requested_bytes or 0
            # A layer that is yet to run will hold as much as one with the same weights did.
            done = {
                weights[name]: whole[name] for name in names if whole.get(name) and name != failing
            }
            whole = dict(made)
            for name in names[names.index(failing) :]:
                whole[name] = max(made[name], done.get(weights[name], 0))
        large = [size for size in sizes if size > max(sizes) / 100]
        return cls(whole, sum(whole.values()) - made.total(), min(large, default=0))

    def saving(self, names: Sequence[str]) -> int:
        """One layer's activations are made again in the backward pass."""
        own = [max(self.activations.get(name, 0) - self.input_bytes, 0) for name in names]
        return sum(own) - max(own, default=0)


def failed_step(case: Case, verdict: Verdict, advisor: Advisor) -> FailedStep | None:
    """None where the blocks are not a model's."""
    context, held = verdict.context, verdict.roles.held
    whole, phase = held + verdict.roles.to_come, case.phase(context.stack)
    request, training = context.requested_bytes or 0, context.training
    if not held or held[roles.OTHERS] > max(
        whole[role] + request for role in whole if role != roles.OTHERS
    ):
        return None
    fails_in = functools.partial(case.passes_through, context.stack)
    sets = [
        (names, Repeats.of(case, context, names)) for names in case.layers.blocks_to_checkpoint()
    ]
    savings = [each.saving(names) for names, each in sets]
    good = (pair for pair, n in zip(sets, savings, strict=True) if n >= GOOD_ENOUGH * max(savings))
    names, repeats = next(good, ((), None))
    more, is_whole = _rest_of_the_passes(case, verdict, advisor)
    if not is_whole:
        more += max((each.to_come for _, each in sets), default=0)
    activations = held[roles.ACTIVATIONS] + held[roles.KV_CACHE] + more
    gradients = max(whole[roles.GRADIENTS], training.trained_bytes if training else 0)
    temporaries = held[roles.TEMPORARIES] + request * (phase == OPTIMISER)
    if training and training.temporary_bytes is not None:
        temporaries = max(training.temporary_bytes, held[roles.TEMPORARIES])
    elif fails_in(_FOREACH):
        temporaries = max(temporaries, gradients)
    state = whole[roles.STATE]
    if (
        phase == OPTIMISER
        and not verdict.roles.to_come
        and not temporaries > held[roles.TEMPORARIES]
    ):
        state += request
    is_training = _is_training(case, context)
    saving = repeats.saving(names) if repeats else 0
    return FailedStep(
        phase=phase,
        ceiling=verdict.ceiling_bytes,
        request=request,
        weights=whole[roles.PARAMETERS] + request * (phase == LOAD),
        gradients=gradients,
        state=state,
        temporaries=temporaries,
        loaded=held[roles.LOADED],
        earlier=held[roles.EARLIER],
        rest=held[roles.OTHERS] + held[roles.WORKSPACES] + verdict.private_bytes,
        activations=activations,
        held_gradients=held[roles.GRADIENTS] * (phase != OPTIMISER),
        is_whole=is_whole,
        logits=_logits(case, context) + more * fails_in(_LOSS),
        collected=_collected(case, context),
        layers=case.layers.folded(names) if saving else "",
        checkpointed=activations - saving if saving else None,
        without_graph=2 * max(repeats.activations.values()) if repeats and saving else None,
        batch=Command.of(case, context).batch,
        sizes_vary=bool(context.steps) and bool(advisor.varying_sizes(case)),
        has_graph=_has_graph(case, context),
        is_training=is_training,
        is_inference=_is_inference(case, context),
        fails_in=fails_in,
        has_run=case.any_passes_through,
    )


def _rest_of_the_passes(case: Case, verdict: Verdict, advisor: Advisor) -> tuple[int, bool]:
    """The activations beyond those that are held, and whether that is all of them."""
    context, held = verdict.context, verdict.roles.held
    phase, request = case.phase(context.stack), context.requested_bytes or 0
    if phase == LOAD:
        return 0, False
    highest = advisor.peak_of_the_passes(case) if phase in (BACKWARD, OPTIMISER) else None
    if phase == OPTIMISER:
        lasting = sum(held[role] for role in (roles.PARAMETERS, roles.LOADED, roles.WORKSPACES))
        lasting += held[roles.OTHERS] + held[roles.EARLIER] + held[roles.ACTIVATIONS]
        return max((highest or 0) - lasting, 0), highest is not None
    if context.steps and (seen := advisor.need(case)) is not None:
        return request + seen.rest_bytes, True
    if phase == BACKWARD:
        return max(request, (highest or 0) + held[roles.STATE] - context.in_use_bytes), True
    if case.passes_through(context.stack, _LOSS) and _is_training(case, context):
        # Cross-entropy keeps a copy of the logits, and its backward pass makes two more.
        return request * (2 if case.passes_through(context.stack, ":cross_entropy$") else 3), True
    return request, False


def is_of_logits(case: Case, stack: int, label: int) -> bool:
    layer = case.layers.layer(label)
    is_head = layer is not None and layer.name.endswith(_HEADS)
    is_passing = role_in(label) in (Role.ACTIVATION, Role.TEMPORARY)
    return (is_head and is_passing) or case.passes_through(stack, _LOSS)


def _logits(case: Case, context: FailureContext) -> int:
    survey = context.survey
    if survey is None:
        return 0
    rows = [(r.stack, r.label, r.in_use_bytes) for r in survey.labelled]
    rows = rows or [(r.stack, 0, r.in_use_bytes) for r in survey.holdings]
    return sum(nbytes for stack, label, nbytes in rows if is_of_logits(case, stack, label))


def _activations(context: FailureContext) -> list[LabelledHolding]:
    rows = context.survey.labelled if context.survey else ()
    return [row for row in rows if role_in(row.label) == Role.ACTIVATION and layer_in(row.label)]


def _collected(case: Case, context: FailureContext) -> int:
    """With the request, if that is to join them."""
    rows = [] if _has_graph(case, context) else _activations(context)
    kept = sum(row.in_use_bytes for row in rows if row.blocks >= LEAST_COLLECTED)
    is_joining = case.phase(context.stack) != FORWARD and mentions(case, context.stack, JOINING)
    return kept and kept + (context.requested_bytes or 0) * is_joining


def _has_graph(case: Case, context: FailureContext) -> bool:
    if len({row.label for row in _activations(context)}) >= LEAST_LAYERS_OF_A_GRAPH:
        return not case.passes_through(context.stack, GENERATION)
    if _activations(context) and case.phase(context.stack) not in (FORWARD, BACKWARD):
        return False
    holdings = context.survey.holdings if context.survey else ()
    blocks = sum(row.blocks for row in holdings if case.phase(row.stack) == FORWARD)
    return blocks >= LEAST_BLOCKS_OF_A_GRAPH and not case.passes_through(context.stack, _NO_GRAD)


def _is_training(case: Case, context: FailureContext) -> bool:
    phases = map(case.phase, (context.stack, *case.rows))
    is_set_up = case.any_passes_through(roles.IN_TRAINING) or bool(
        context.training and context.training.optimizers
    )
    return not _is_inference(case, context) and (
        is_set_up or not {BACKWARD, OPTIMISER}.isdisjoint(phases)
    )


def _is_inference(case: Case, context: FailureContext) -> bool:
    """No backward pass has come of the failing line, and something says that none will."""
    backward = [stack for stack in case.rows if case.phase(stack) == BACKWARD]
    if case.phase(context.stack) != FORWARD or context.training is None:
        return False
    frames = case.stack_of(context.stack).frames
    callers = set(frames[len(model_frames(case, context.stack)) :])
    if any(callers <= set(case.stack_of(stack).frames) for stack in backward):
        return False
    if not context.training.optimizers and not backward:
        return not case.any_passes_through(roles.IN_TRAINING)
    is_named_so = case.passes_through(context.stack, _INFERENCE)
    is_named_so |= case.activity_at(context.time_ns) == EVALUATING
    return is_named_so or (context.training.is_evaluating and bool(backward))
