"""What the process's models and optimisers say that a whole step will need, for a failure."""

from collections.abc import Sequence
from typing import Any

# For each optimiser, its state tensors per parameter, and whether a default step makes a temporary.
_STATE = dict.fromkeys(("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adadelta"), (2, True)) | {
    "Adagrad": (1, True),
    "RMSprop": (1, True),
    "Adafactor": (0, False),
    "SGD": (0, False),
}
_EXTRA_STATE = ("amsgrad", "momentum", "centered")


def describe_training(
    models: Sequence[Any], optimizers: Sequence[Any], index: int
) -> dict[str, int]:
    """The fields of `evidence.Training` that are known, for one device."""
    groups = [
        (type(optimizer), group)
        for optimizer in optimizers
        for group in list(vars(optimizer).get("param_groups", ()))
    ]
    facts = {"optimizers": len(optimizers), "trained_bytes": 0}
    if models:
        facts["is_evaluating"] = not any(vars(model).get("training", True) for model in models)
    state = temporaries = 0
    for kind, group in groups:
        local = (
            getattr(each, "_local_tensor", each) for each in group["params"] if each.requires_grad
        )
        nbytes = sum(each.nbytes for each in local if each.is_cuda and each.device.index == index)
        copies, makes_more = _STATE.get(kind.__name__, (0, False))
        is_foreach = not group.get("fused") and group.get("foreach") is not False
        facts["trained_bytes"] += nbytes
        state += nbytes * (copies + sum(bool(group.get(name)) for name in _EXTRA_STATE))
        temporaries += nbytes * (makes_more and is_foreach)
    # Another library's AdamW may keep its state in 8 bits, or on the host.
    if all(
        kind.__name__ in _STATE and kind.__module__.startswith(("torch.", "transformers."))
        for kind, _ in groups
    ):
        facts |= {"state_bytes": state, "temporary_bytes": temporaries}
    return facts
