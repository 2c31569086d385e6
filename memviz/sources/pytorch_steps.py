"""Tells of each optimiser step, in ways that give torch.compile no cause to warn or recompile.

PyTorch's hook for steps is traced into compiled optimisers, whose guards then count the hooks. So
ours is added only before anything has been compiled, and is never removed. Traced or not, all it
does is drop a token, whose destructor runs outside the graph. If it is too late for the hook,
steps are seen through `record_function`, which compiled code neither calls nor guards.
"""

import sys
from collections.abc import Callable
from typing import Any

from memviz.hooks._pytorch_calls import Uncompiled
from memviz.hooks.patches import Patches


class _Slot:
    token: object = None
    listener: Callable[[], None] | None = None
    is_hooked = False


_slot = _Slot()


def _on_step(optimizer: object, args: object, kwargs: object) -> None:
    _slot.token = None


def _on_token_death(token: object, slot: _Slot = _slot) -> None:
    if slot.listener is not None:
        slot.token = type(token)()
        slot.listener()


class _Token:
    __del__ = Uncompiled(_on_token_death, defers=True)


def listen(torch: Any, listener: Callable[[], None]) -> Callable[[], None]:
    """Gives a function that ends it."""
    patches = Patches()

    def on_exit(original: Callable[..., Any], scope: Any, *error: Any) -> Any:
        if scope.name.startswith("Optimizer.step#") and not any(error):
            listener()
        return original(scope, *error)

    def end() -> None:
        _slot.listener = None
        patches.undo()

    has_compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)
    if not (_slot.is_hooked or has_compiled):
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_on_step)
        _slot.is_hooked = True
    if _slot.is_hooked:
        _slot.token = _Token()
        _slot.listener = listener
    else:
        patches.around(torch.autograd.profiler.record_function, "__exit__", on_exit, Uncompiled)
    return end
