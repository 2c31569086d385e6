"""What usually fills PyTorch's pool, how each is known, and its fix in each framework."""

from dataclasses import replace

from memviz.model.culprits import KV_CACHE, Culprit, FailedStep, Lever

FRAMEWORKS = {
    "Trainer": r"/transformers/trainer\.py:",
    "Lightning": r"lightning(/pytorch)?/loops/",
}

CULPRITS = (
    KV_CACHE,
    Culprit(
        "workspaces",
        "the workspace of each new stream",
        {"": "make a few streams once, and use those again"},
    ),
    Culprit(
        "growth",
        "the evaluation's collected output",
        {
            "": "set eval_accumulation_steps={half_the_rounds} in TrainingArguments, which moves "
            "it to the host that often, or reduce the logits with preprocess_logits_for_metrics"
        },
        r"/transformers/trainer_pt_utils\.py:(nested_concat|add)$",
    ),
    Culprit(
        "private_pools",
        "the private pools of CUDA graphs",
        {
            "": "torch.compile keeps a CUDA graph for each shape that it meets, so compile without "
            'mode="reduce-overhead" (or with "max-autotune-no-cudagraphs")'
        },
        r"/cudagraph_trees\.py:",
    ),
    *(
        Culprit(
            "private_pools",
            f"the private pools of {owner}",
            {
                "": "let CUDA graphs share one pool, as in torch.cuda.graph(second, "
                "pool=first.pool()), or delete those that you no longer use"
            },
            frames,
        )
        for owner, frames in (
            ("CUDA graphs", r"/torch/cuda/graphs\.py:"),
            ("CUDA graphs or MemPools", ""),
        )
    ),
    Culprit(
        "fft_plans",
        "cuFFT's plans",
        {
            "": "PyTorch keeps a cuFFT plan for each outside its pool, so set "
            "torch.backends.cuda.cufft_plan_cache[{device_number}].max_size = 16"
        },
    ),
)

# Above this share of the ceiling, what does not depend on the batch leaves no room for one.
MOST_FIXED = 0.9

_TORCH_LOAD = r"/torch/serialization\.py:"
_EVALUATION = r"/transformers/trainer\.py:prediction_step$"
_FEWER_WEIGHTS = {"": "load the model in bfloat16 or quantised, or shard it over GPUs with FSDP"}
_FIXED = "parameters, gradients and optimiser state take about {fixed} in any step"
_SMALLER_BATCH = {
    "": "use a smaller batch or shorter inputs{accumulate}{fit}",
    "Trainer": "lower per_device_train_batch_size and raise gradient_accumulation_steps to "
    "match, in TrainingArguments{fit}",
    "Lightning": "lower the DataLoader's batch_size and raise the Trainer's "
    "accumulate_grad_batches to match{fit}",
}


def _is_loading(step: FailedStep) -> bool:
    return step.phase == "load"


def _is_fixed(step: FailedStep) -> bool:
    """Whether no batch is small enough to make room."""
    has_no_room = step.lasting + step.gradients + step.temporaries > step.ceiling
    return not _is_loading(step) and (step.fixed > MOST_FIXED * step.ceiling or has_no_room)


def _is_mostly_collected(step: FailedStep) -> bool:
    return step.collected > max(step.activations / 2, step.ceiling / 10)


def _has_a_batch(step: FailedStep) -> bool:
    is_large = step.activations > step.ceiling / 20 and not _is_loading(step)
    is_of_others = step.fails_in(_EVALUATION) or _is_mostly_collected(step)
    return is_large and step.batch != 1 and not is_of_others


def _is_mostly_logits(step: FailedStep) -> bool:
    return step.logits > max(step.activations / 3, step.ceiling / 10)


def _with_a_batch_of_one(step: FailedStep) -> FailedStep:
    return replace(step, activations=step.activations // (step.batch or 2**60))


def _without_a_graph(step: FailedStep) -> FailedStep | None:
    if step.without_graph is None:
        return None
    return replace(step, activations=step.without_graph, gradients=0, temporaries=0)


LEVERS = (
    Lever(
        "map_location",
        lambda step: _is_loading(step) and step.fails_in(_TORCH_LOAD),
        "a file was being loaded onto the GPU",
        {"": 'pass map_location="cpu" to torch.load'},
    ),
    Lever(
        "fewer_weights",
        lambda step: _is_loading(step) and not step.fails_in(_TORCH_LOAD),
        "the model's weights did not fit",
        _FEWER_WEIGHTS,
    ),
    Lever(
        "holders",
        lambda step: step.earlier > step.need / 2,
        "the largest part is from before memviz looked",
        {
            "": "call memviz.current().holders() to name it. If it is the model's weights, "
            + _FEWER_WEIGHTS[""]
        },
    ),
    Lever(
        "map_location",
        lambda step: step.loaded > step.ceiling / 20 and not _is_loading(step),
        "what torch.load returned is still on the GPU",
        {"": 'pass torch.load map_location="cpu", and delete its result once that is in the model'},
        lambda step: replace(step, loaded=0),
        is_free=True,
    ),
    Lever(
        "no_grad",
        lambda step: step.has_graph and step.is_inference,
        "each layer's results are kept for a backward pass that does not come",
        {"": "run the model under torch.no_grad()"},
        _without_a_graph,
        is_free=True,
    ),
    Lever(
        "cpu",
        _is_mostly_collected,
        "the outputs of many calls are collected on the GPU",
        {"": "move each to the host with .cpu() before you keep it"},
        lambda step: replace(step, activations=step.activations - step.collected),
        is_free=True,
    ),
    Lever(
        "no_foreach",
        lambda step: (
            step.temporaries > 2 * step.request * (step.phase == "optimiser") and _is_fixed(step)
        ),
        "the optimiser's temporaries did not fit",
        {
            "": "pass foreach=False to the optimiser, which then updates one tensor at a time",
            "Trainer": 'pass optim="adamw_torch_fused" to TrainingArguments',
        },
        lambda step: replace(step, temporaries=2 * step.request * (step.phase == "optimiser")),
        is_free=True,
    ),
    Lever(
        "adafactor",
        lambda step: _is_fixed(step) and step.state > step.gradients / 2,
        _FIXED,
        {
            "": "use an optimiser with less state, such as torch.optim.Adafactor",
            "Trainer": 'pass optim="adafactor" to TrainingArguments',
        },
        lambda step: replace(step, state=0, temporaries=0),
    ),
    Lever(
        "fewer_weights",
        lambda step: _is_fixed(step) and step.weights > step.fixed / 2,
        "the weights leave no room to work in",
        _FEWER_WEIGHTS,
    ),
    Lever(
        "fewer_trained",
        lambda step: _is_fixed(step) and step.gradients > step.ceiling / 20,
        _FIXED,
        {
            "": "train fewer parameters (freeze layers, or use LoRA), or shard them with FSDP",
            "Lightning": "train fewer parameters (freeze layers, or use LoRA), or shard them over "
            'GPUs by passing strategy="fsdp" to the Trainer',
        },
    ),
    Lever(
        "smaller_eval_batch",
        lambda step: step.fails_in(_EVALUATION),
        "the evaluation's activations did not fit",
        {"": "lower per_device_eval_batch_size in TrainingArguments"},
    ),
    Lever(
        "smaller_batch",
        lambda step: _has_a_batch(step) and _is_mostly_logits(step),
        "the logits and the loss take about {logits}",
        _SMALLER_BATCH,
        _with_a_batch_of_one,
        measure="A batch of one",
    ),
    Lever(
        "smaller_batch",
        lambda step: _has_a_batch(step) and not _is_mostly_logits(step),
        "{activations_are_too_large}",
        _SMALLER_BATCH,
        _with_a_batch_of_one,
        measure="A batch of one",
    ),
    Lever(
        "checkpoint",
        lambda step: (
            step.has_graph
            and not (step.is_inference or step.has_run(r"/torch/utils/checkpoint\.py:"))
            and (step.layers or step.is_training)
        ),
        "{activations_are_too_large}",
        {
            "": "checkpoint {layers} with torch.utils.checkpoint{whatif}",
            "Trainer": "set gradient_checkpointing=True in TrainingArguments",
        },
        lambda step: (
            None if step.checkpointed is None else replace(step, activations=step.checkpointed)
        ),
    ),
    Lever(
        "no_grad",
        lambda step: step.has_graph and not (step.is_inference or step.is_training),
        "each layer's results are kept",
        {"": "use torch.no_grad(), if this is inference"},
    ),
    Lever(
        "shorter_inputs",
        lambda step: step.batch == 1 and step.activations > step.ceiling / 20,
        "even a batch of one is too large",
        {"": "use shorter or smaller inputs"},
    ),
)
