"""What to change in a PyTorch job whose pool was full, by what filled it."""

from memviz.analysis.case import Case
from memviz.analysis.phases import BACKWARD, FORWARD, LOAD, OPTIMISER
from memviz.findings.growth import GENERATION
from memviz.findings.roles import (
    ACTIVATIONS,
    EARLIER,
    GRADIENTS,
    IN_TRAINING,
    LOADED,
    OTHERS,
    PARAMETERS,
    STATE,
    TEMPORARIES,
    TORCH_LOAD,
)
from memviz.findings.verdict import Verdict
from memviz.model.units import format_bytes

# Above this share of the ceiling, what does not depend on the batch leaves no room for one.
MOST_FIXED = 0.9
LEAST_BLOCKS_OF_A_GRAPH = 12

_TRAINER = r"/transformers/trainer\.py:"
_EVALUATION = r"/transformers/trainer\.py:prediction_step$"
_CHECKPOINTING = r"/torch/utils/checkpoint\.py:"
_NO_GRAD = rf":decorate_context$|{GENERATION}"
_LOSS = r"/loss(_utils)?\.py:|:cross_entropy$"

_FEWER_WEIGHTS = "load the model in bfloat16 or quantised, or shard it over GPUs with FSDP"
_FEWER_TRAINED = "train fewer parameters (freeze layers, or use LoRA), or shard them with FSDP"


def lever(case: Case, verdict: Verdict) -> str | None:
    """None where the blocks are not a model's."""
    roles, context, most = verdict.roles, verdict.context, MOST_FIXED * verdict.ceiling_bytes
    whole, phase = roles.held + roles.to_come, case.phase(context.stack)
    asking = {LOAD: PARAMETERS, OPTIMISER: TEMPORARIES}.get(phase, ACTIVATIONS)
    whole[asking] += context.requested_bytes or 0
    largest, in_trainer = max(whole, key=whole.__getitem__), case.any_passes_through(_TRAINER)
    if not roles.held or largest == OTHERS:
        return None
    if largest == EARLIER:
        return (
            "the largest part is from before memviz looked, and watch.holders() names it. If it is "
            f"the model's weights, {_FEWER_WEIGHTS}"
        )
    if phase == LOAD:
        return _while_loading(case, verdict)
    if whole[LOADED] >= verdict.ceiling_bytes / 5:
        return (
            'what torch.load returned is still on the GPU, so pass it map_location="cpu", and '
            "delete it once it is loaded into the model"
        )
    is_foreach = phase == OPTIMISER and case.passes_through(context.stack, r":_multi_tensor_\w+$")
    one_at_a_time = (
        context.in_use_bytes - roles.held[TEMPORARIES] + 2 * (context.requested_bytes or 0)
    )
    if is_foreach and one_at_a_time < verdict.ceiling_bytes - verdict.lost_bytes:
        way = "pass foreach=False to the optimiser, which then updates one tensor at a time"
        way = 'pass optim="adamw_torch_fused" to TrainingArguments' if in_trainer else way
        return f"the optimiser's temporaries did not fit, so {way}"
    if roles.fixed_bytes > most or (phase == OPTIMISER and whole[ACTIVATIONS] < most / 4):
        return _for_what_is_fixed(verdict, in_trainer)
    return _for_activations(case, verdict, in_trainer)


def _while_loading(case: Case, verdict: Verdict) -> str:
    if case.passes_through(verdict.context.stack, TORCH_LOAD):
        return 'a file was being loaded onto the GPU, so pass map_location="cpu" to torch.load'
    return f"the model's weights did not fit, so {_FEWER_WEIGHTS}"


def _for_what_is_fixed(verdict: Verdict, in_trainer: bool) -> str:
    whole, most = verdict.roles.held + verdict.roles.to_come, MOST_FIXED * verdict.ceiling_bytes
    if not (whole[GRADIENTS] or whole[STATE]) or whole[PARAMETERS] > most:
        return f"the weights leave no room to work in, so {_FEWER_WEIGHTS}"
    fix = _FEWER_TRAINED
    if whole[STATE] and whole[PARAMETERS] + whole[GRADIENTS] < 0.9 * most:
        fix = "use an optimiser with less state, such as Adafactor, or shard it with FSDP"
        fix = 'pass optim="adafactor" to TrainingArguments' if in_trainer else fix
    fixed = format_bytes(verdict.roles.fixed_bytes)
    return f"parameters, gradients and optimiser state take about {fixed} in any step, so {fix}"


def _for_activations(case: Case, verdict: Verdict, in_trainer: bool) -> str:
    context = verdict.context
    if case.passes_through(context.stack, _EVALUATION):
        return "lower per_device_eval_batch_size in TrainingArguments"
    is_training = case.any_passes_through(IN_TRAINING) or any(
        case.phase(stack) in (BACKWARD, OPTIMISER) for stack in (context.stack, *case.rows)
    )
    holdings = context.survey.holdings if context.survey else ()
    forward = [row for row in holdings if case.phase(row.stack) == FORWARD]
    has_graph = sum(row.blocks for row in forward) >= LEAST_BLOCKS_OF_A_GRAPH
    has_graph &= not case.passes_through(context.stack, _NO_GRAD)
    fix = "use a smaller batch or shorter inputs"
    if in_trainer:
        fix = (
            "in TrainingArguments, lower per_device_train_batch_size and raise "
            "gradient_accumulation_steps to match"
        )
    elif is_training:
        fix += ", and accumulate gradients to make up for it"
    elif has_graph:
        fix += ". Each layer's results are kept, so if this is inference, use torch.no_grad()"
    request = context.requested_bytes or 0
    is_largest = verdict.roles.held[ACTIVATIONS] + request >= max(verdict.roles.held.values())
    why = "the largest part is activations" if is_largest else "the activations did not fit"
    if case.passes_through(context.stack, _LOSS) and request > verdict.ceiling_bytes / 10:
        return f"the logits and the loss take {format_bytes(request)} for each copy, so {fix}"
    if is_training and has_graph and not case.any_passes_through(_CHECKPOINTING):
        way = "set gradient_checkpointing=True" if in_trainer else "use torch.utils.checkpoint"
        fix += f". If a batch of one is still too large, also {way}"
    return f"{why}, so {fix}"
