"""Splits a training job's memory into parameters, gradients, optimiser state and activations.

Blocks that have labels tell this exactly. For a snapshot it is an estimate from stacks and sizes: a
gradient is a block of the backward pass that has the size of a parameter.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from memviz.analysis.case import Case
from memviz.analysis.phases import BACKWARD, FORWARD, LOAD, OPTIMISER, OTHER
from memviz.findings.growth import StepTimes
from memviz.model.evidence import FailureContext, Holding, LabelledHolding, Survey
from memviz.model.labels import Role, role_in

PARAMETERS, GRADIENTS = "parameters", "gradients"
STATE, ACTIVATIONS = "optimiser state", "activations"
TEMPORARIES, OTHERS = "optimiser temporaries", "other tensors"
KV_CACHE, LOADED = "KV cache", "a copy from torch.load"
WORKSPACES = "workspaces"
EARLIER = "from before memviz looked"

_COUNTED_AS = {
    Role.PARAMETER: PARAMETERS,
    Role.BUFFER: PARAMETERS,
    Role.GRADIENT: GRADIENTS,
    Role.OPTIMIZER_STATE: STATE,
    Role.WORKSPACE: WORKSPACES,
}

ADAMS_STATE = 2
"""Times the size of the gradients."""

IN_TRAINING = r":(training_step|backward)$|/lightning/.*/fit_loop\.py:"
_MAKING_STATE = r"optim\w*(/\w+)?\.py:\w*init\w*$"
TORCH_LOAD = r"/torch/serialization\.py:"
_ON_A_WORKER = r"/concurrent/futures/thread\.py:"
_ADAPTERS = r"/peft/"


@dataclass(frozen=True)
class Roles:
    held: Counter[str] = field(default_factory=Counter)
    """Empty unless this is a model."""
    to_come: Counter[str] = field(default_factory=Counter)
    """What the first step of training has yet to make. The state is taken to be Adam's."""
    is_exact: bool = False
    labelled: Counter[str] = field(default_factory=Counter)
    """The same bytes by their blocks' own roles, which are finer than advice needs."""

    @property
    def fixed_bytes(self) -> int:
        """What training needs at any batch size."""
        whole = self.held + self.to_come
        return sum(whole[role] for role in (PARAMETERS, GRADIENTS, STATE, EARLIER))

    def largest_first(self) -> list[tuple[str, int]]:
        always = () if self.held[EARLIER] else (PARAMETERS, GRADIENTS, STATE, ACTIVATIONS)
        return sorted(
            (dict.fromkeys(always, 0) | +(self.labelled or self.held)).items(),
            key=lambda role: -role[1],
        )


def roles_at(case: Case, context: FailureContext, growing: Mapping[int, str]) -> Roles:
    """The `growing` stacks are known to have another role than that of activations."""
    if context.roles or not case.pool.traits.has_autograd or context.survey is None:
        return Roles(Counter(dict(context.roles)), is_exact=True)
    holdings = context.survey.holdings
    if any(role_in(row.label) != Role.OTHER for row in context.survey.labelled):
        return _by_labels(case, context, context.survey, growing)
    if {case.phase(stack) for stack in (context.stack, *(h.stack for h in holdings))} == {OTHER}:
        return Roles()
    held: Counter[str] = Counter()
    by_role: dict[str, list[Holding]] = {}
    for row, role in zip(holdings, _roles_by_stack(case, holdings, growing), strict=True):
        held[role] += row.in_use_bytes
        by_role.setdefault(role, []).append(row)
    backward = by_role.get(GRADIENTS, [])
    weights = [row for role in (PARAMETERS, EARLIER, OTHERS) for row in by_role.get(role, ())]
    held[GRADIENTS] = _of_the_same_sizes(backward, weights)
    held[ACTIVATIONS] += sum(row.in_use_bytes for row in backward) - held[GRADIENTS]
    if held[OTHERS] < held.total() / 200:
        held[ACTIVATIONS] += held.pop(OTHERS, 0)
    return Roles(held, _to_come(case, context, held, by_role.get(PARAMETERS, [])))


def _by_labels(
    case: Case, context: FailureContext, survey: Survey, growing: Mapping[int, str]
) -> Roles:
    stacks = (row.stack for row in survey.holdings)
    guesses = dict(zip(stacks, _roles_by_stack(case, survey.holdings, growing), strict=True))
    knows_weights = any(role_in(row.label) == Role.PARAMETER for row in survey.labelled)
    unlabelled: Counter[int] = Counter()
    for holding in survey.holdings:
        unlabelled[holding.stack] += holding.in_use_bytes
    for row in survey.labelled:
        unlabelled[row.stack] -= row.in_use_bytes
    rest = [LabelledHolding(stack, 0, 0, nbytes, nbytes) for stack, nbytes in (+unlabelled).items()]
    held: Counter[str] = Counter()
    labelled: Counter[str] = Counter()
    weights = []
    for row in (*survey.labelled, *rest):
        role, guess = role_in(row.label), guesses.get(row.stack, OTHERS)
        name, phase = role.plural, case.phase(row.stack)
        if role in _COUNTED_AS:
            counted = _COUNTED_AS[role]
        elif role == Role.TEMPORARY:
            counted = TEMPORARIES if phase == OPTIMISER else ACTIVATIONS
        elif role == Role.ACTIVATION:
            counted = growing.get(row.stack, ACTIVATIONS)
        elif guess == PARAMETERS and (not knows_weights or case.phase(context.stack) == LOAD):
            counted, name = guess, "weights being loaded"
        elif case.passes_through(row.stack, TORCH_LOAD):
            counted = LOADED
        else:
            counted = guess if guess in (EARLIER, ACTIVATIONS, KV_CACHE) else OTHERS
        held[counted] += row.in_use_bytes
        labelled[counted if counted in (KV_CACHE, LOADED, EARLIER) else name] += row.in_use_bytes
        if counted == PARAMETERS and role != Role.BUFFER:
            weights.append(Holding(row.stack, 0, *row[2:], 0))
    if knows_weights:
        held[OTHERS] += held.pop(EARLIER, 0)
    is_first_step = not held[STATE] or case.phase(context.stack) == OPTIMISER
    to_come = _to_come(case, context, held, weights) if is_first_step else Counter()
    return Roles(held, to_come, True, labelled)


def _roles_by_stack(
    case: Case, holdings: tuple[Holding, ...], growing: Mapping[int, str]
) -> list[str]:
    """All that the backward pass holds is called gradients here."""
    activity = case.evidence.activity
    forward = (a.first_ns for stack, a in activity.items() if case.phase(stack) == FORWARD)
    first_pass_ns = min(forward, default=0)
    blocks: Counter[int] = Counter()
    for row in holdings:
        blocks[row.stack] += row.blocks
    makers = {stack for stack in case.rows if case.passes_through(stack, _MAKING_STATE)}

    set_up = {
        s for s, a in activity.items() if a.last_ns < first_pass_ns and case.phase(s) == OTHER
    }
    # A model that runs has weights. If no loader that we know made them, they are what was set up.
    weights = {stack for stack in set_up if case.passes_through(stack, _ON_A_WORKER)}
    loaded = sum(
        row.in_use_bytes
        for row in holdings
        if row.stack in weights or case.phase(row.stack) == LOAD or _is_earlier(case, row.stack)
    )
    if loaded < sum(row.in_use_bytes for row in holdings if row.stack in set_up) / 100:
        weights = set_up

    # What torch.load made is the model itself, unless the model has weights of its own.
    files = {row.stack for row in holdings if case.passes_through(row.stack, TORCH_LOAD)}
    from_files = sum(row.in_use_bytes for row in holdings if row.stack in files)
    copies = files if loaded - from_files >= from_files / 5 else set()

    def is_state(stack: int) -> bool:
        """An optimiser makes its state once, and frees its temporaries in each step."""
        if makers:
            return stack in makers
        return stack not in case.rows or blocks[stack] >= case.rows[stack].allocations

    def role_of(stack: int) -> str:
        phase = case.phase(stack)
        if _is_earlier(case, stack):
            return EARLIER
        if stack in copies:
            return LOADED
        if stack in growing and phase in (FORWARD, OTHER):
            return growing[stack]
        if phase == OPTIMISER:
            return STATE if is_state(stack) else TEMPORARIES
        if phase == OTHER:
            if stack in set_up:
                return PARAMETERS if stack in weights else OTHERS
            return ACTIVATIONS if first_pass_ns else OTHERS
        return {LOAD: PARAMETERS, BACKWARD: GRADIENTS}.get(phase, ACTIVATIONS)

    return [role_of(row.stack) for row in holdings]


def _is_earlier(case: Case, stack: int) -> bool:
    return case.label(stack).startswith("(before the")


def _of_the_same_sizes(rows: list[Holding], others: list[Holding]) -> int:
    """The bytes of the blocks that can each be paired with another of their size."""

    def size_of(row: Holding) -> int:
        return -(-(row.requested_bytes // max(row.blocks, 1)) // 512)

    unpaired: Counter[int] = Counter()
    for row in others:
        unpaired[size_of(row)] += row.blocks
    total = 0
    for row in rows:
        paired = min(unpaired[size_of(row)], row.blocks)
        unpaired[size_of(row)] -= paired
        total += row.in_use_bytes * paired // max(row.blocks, 1)
    return total


def _to_come(
    case: Case, context: FailureContext, held: Counter[str], weights: list[Holding]
) -> Counter[str]:
    steps, phases = StepTimes.of(case), set(map(case.phase, [context.stack, *case.rows]))
    if held[EARLIER]:
        return Counter()
    if (told := context.training) is not None and not (told.optimizers or BACKWARD in phases):
        return Counter()
    if told is not None and told.trained_bytes and told.state_bytes is not None:
        whole = Counter({GRADIENTS: told.trained_bytes, STATE: told.state_bytes})
        return Counter() if context.steps else whole - held
    if case.phase(context.stack) == OPTIMISER:
        is_adam = case.passes_through(context.stack, r"/\w*adam\w*\.py:")
        is_making_state = case.passes_through(context.stack, _MAKING_STATE)
        return +Counter(
            {STATE: (ADAMS_STATE * held[GRADIENTS] - held[STATE]) * is_adam * is_making_state}
        )
    if OPTIMISER in phases or (steps.are_optimisers and steps.by(context.time_ns)):
        return Counter()
    if not (BACKWARD in phases or case.any_passes_through(IN_TRAINING)):
        return Counter()
    trained = sum(row.requested_bytes for row in weights)
    if case.any_passes_through(_ADAPTERS):
        adapters = (row for row in weights if case.passes_through(row.stack, _ADAPTERS))
        trained = sum(row.requested_bytes for row in adapters)
    if BACKWARD in phases and case.phase(context.stack) != BACKWARD:
        trained = held[GRADIENTS]  # a whole backward pass has shown which are trained
    return +Counter({GRADIENTS: trained - held[GRADIENTS], STATE: ADAMS_STATE * trained})
