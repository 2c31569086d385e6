from collections.abc import Callable
from typing import Any

class Uncompiled:
    def __init__(self, function: Callable[..., Any], defers: bool = False) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def take_quietly(take_snapshot: Callable[[], Any]) -> Any: ...
def snapshot_between(
    read_stats: Callable[[int], Any],
    devices: int,
    take_snapshot: Callable[[], Any],
    clear: Callable[[], object] | None,
) -> tuple[list[Any], Any, list[Any], bool]: ...
