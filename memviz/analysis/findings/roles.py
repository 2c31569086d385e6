"""Splits a training job's memory into parameters, gradients, optimiser state and activations."""

from collections import Counter

from memviz.analysis.findings.finding import Case
from memviz.analysis.phases import BACKWARD, FORWARD, LOAD, OPTIMISER
from memviz.core.evidence import Scene

PARAMETERS, GRADIENTS = "parameters", "gradients"
STATE, ACTIVATIONS = "optimiser state", "activations"
EARLIER = "from before memviz looked"

_LEVERS = {
    PARAMETERS: "load the model in bfloat16 or quantised, or shard it over GPUs with FSDP",
    GRADIENTS: "train fewer parameters (freeze layers, or use LoRA), or shard them with FSDP",
    STATE: "use an optimiser with less state (8-bit Adam, Adafactor or SGD), or shard it with FSDP",
    ACTIVATIONS: (
        "use a smaller batch or shorter inputs, and accumulate gradients to make up for it; or "
        "recompute activations with torch.utils.checkpoint"
    ),
}
_TRAINERS_LEVERS = {
    STATE: 'pass optim="adafactor" or optim="adamw_bnb_8bit" to TrainingArguments',
    ACTIVATIONS: (
        "in TrainingArguments, lower per_device_train_batch_size and raise "
        "gradient_accumulation_steps to match, or pass gradient_checkpointing=True"
    ),
}


def roles_at(case: Case, scene: Scene) -> list[tuple[str, int]]:
    """Largest first, and empty unless this is a model at work. From stacks, it is an estimate: a
    gradient is a block of the backward pass that has the size of a parameter."""
    if scene.roles or not case.is_pytorch or scene.survey is None:
        return sorted(scene.roles, key=lambda role: -role[1])
    phases = {row.stack: case.phase(row.stack) for row in scene.survey.holdings}
    if not {FORWARD, BACKWARD, OPTIMISER} & {*phases.values(), case.phase(scene.stack)}:
        return []
    roles: Counter[str] = Counter()
    parameters: Counter[int] = Counter()
    backward = []
    for row in scene.survey.holdings:
        is_earlier = case.label(row.stack).startswith("(before the")
        if phases[row.stack] == BACKWARD:
            backward.append(row)
        elif phases[row.stack] == LOAD or is_earlier:
            roles[EARLIER if is_earlier else PARAMETERS] += row.in_use_bytes
            parameters[_about(row.requested_bytes // max(row.blocks, 1))] += row.blocks
        else:
            roles[STATE if phases[row.stack] == OPTIMISER else ACTIVATIONS] += row.in_use_bytes
    for row in backward:
        size = _about(row.requested_bytes // max(row.blocks, 1))
        matched = min(parameters[size], row.blocks)
        parameters[size] -= matched
        roles[GRADIENTS] += (gradients := row.in_use_bytes * matched // max(row.blocks, 1))
        roles[ACTIVATIONS] += row.in_use_bytes - gradients
    always = dict.fromkeys([PARAMETERS, GRADIENTS, STATE, ACTIVATIONS], 0)
    if roles[EARLIER]:
        always = {}
    return sorted((always | dict(+roles)).items(), key=lambda role: -role[1])


def _about(nbytes: int) -> int:
    return -(-nbytes // 512)


def lever(case: Case, scene: Scene, roles: list[tuple[str, int]]) -> str:
    """For the largest part, where the request counts for its own."""
    sizes = Counter(dict(roles))
    asking = {LOAD: PARAMETERS, OPTIMISER: STATE}.get(case.phase(scene.stack), ACTIVATIONS)
    sizes[asking] += scene.requested_bytes or 0
    role = max(sizes, key=sizes.__getitem__)
    if role not in _LEVERS:
        return (
            "the largest part is from before memviz looked, which is usually the model's weights; "
            f"watch.holders() names it. For those, {_LEVERS[PARAMETERS]}"
        )
    stacks = {scene.stack, *(row.stack for row in case.pool.stacks)}
    files = (file.replace("\\", "/") for s in stacks for file, _, _ in case.stack_of(s).frames)
    in_trainer = any(file.endswith("transformers/trainer.py") for file in files)
    advice = (_TRAINERS_LEVERS.get(role) if in_trainer else None) or _LEVERS[role]
    trains = in_trainer or any(case.phase(s) in (BACKWARD, OPTIMISER) for s in stacks)
    if role == ACTIVATIONS and not (trains or sizes[GRADIENTS] or sizes[STATE]):
        advice += ". If this is inference, run it under torch.no_grad()"
    return f"the largest part is {role}, so {advice}"
