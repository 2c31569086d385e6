"""Tells of each optimiser step, in ways that give torch.compile no cause to warn or recompile.

PyTorch's hook for steps is traced into compiled optimisers, whose guards then count the hooks. So
ours is added only before anything has been compiled, and is never removed. Traced or not, all it
does is drop a token, whose destructor runs outside the graph. If it is too late for the hook,
steps are seen through `record_function`, which compiled code neither calls nor guards.
"""

import sys
from collections.abc import Callable
from typing import Any

from memviz.capture.patches import Patches
from memviz.libraries.pytorch._native import Uncompiled
from memviz.model.readings import PYTORCHS_STEP

# A global, since tracing keeps hold of what an attribute was before it is set.
_token: object = None
_listener: Callable[[], None] | None = None
_is_hooked = False


def _on_step(optimizer: object, args: object, kwargs: object) -> None:
    global _token
    _token = None


def _on_token_death(token: object, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    global _token
    if not is_finalizing() and (listener := _listener) is not None:
        _token = _Token()
        listener()


class _Token:
    __del__ = Uncompiled(_on_token_death, defers=True)


def listen(torch: Any, listener: Callable[[], None]) -> Callable[[], None]:
    """Gives a function that ends it."""
    global _token, _listener, _is_hooked
    patches = Patches()

    def on_exit(original: Callable[..., Any], scope: Any, *error: Any) -> Any:
        if scope.name.startswith(PYTORCHS_STEP) and not any(error):
            listener()
        return original(scope, *error)

    def end() -> None:
        global _listener
        _listener = None
        patches.undo()

    has_compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)
    if not (_is_hooked or has_compiled):
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_on_step)
        _is_hooked = True
    if _is_hooked:
        _token = _Token()
        _listener = listener
    else:
        patches.around(torch.autograd.profiler.record_function, "__exit__", on_exit, Uncompiled)
    return end
