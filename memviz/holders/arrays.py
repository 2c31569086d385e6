"""What the search needs to know of arrays. No library is imported for it."""

import sys
import threading
from typing import Any

from memviz.model.traits import libraries


def libraries_searched() -> list[str]:
    return [name for name, library in libraries().items() if library.array_reader]


def gradient_of(array: Any) -> Any:
    """A tensor's `.grad`, which the garbage collector does not see. Only the main thread reads it,
    since PyTorch drops gradients without the GIL, and a read from another thread could crash."""
    torch = sys.modules.get("torch")
    is_main = threading.get_ident() == threading.main_thread().ident
    if not (torch and is_main and issubclass(type(array), torch.Tensor)):
        return None
    with torch._C.DisableTorchFunction():
        return array.grad if array.is_leaf else None
