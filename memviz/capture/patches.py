"""Stand-ins for a library's functions, which are taken out again."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []
        self._active = True

    def around(
        self,
        owner: Any,
        name: str,
        function: Callable[..., Any],
        dress: Callable[[Any], Any] = lambda stand_in: stand_in,
    ) -> bool:
        """Calls become `function(original, *arguments)`. False if there is no such name."""
        original = inspect.getattr_static(owner, name, None)
        if original is None:
            return False

        @functools.wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if self._active:
                return function(original, *args, **kwargs)
            return original(*args, **kwargs)

        # One function that two modules have stays one, or pickle would refuse it.
        same = (dressed for _, _, known, dressed in self._made if known is original)
        dressed = next(same, None) or dress(stand_in)
        setattr(owner, name, dressed)
        self._made.append((owner, name, original, dressed))
        return True

    def on_making(
        self, error: type[BaseException], listener: Callable[[BaseException], object]
    ) -> None:
        """Calls back as each such error is made, which is before any handler sees it."""
        original = inspect.getattr_static(error, "__init__")

        def initialise(made: BaseException, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            if self._active:
                listener(made)

        error.__init__ = initialise  # type: ignore[method-assign, assignment]
        self._made.append((error, "__init__", original, initialise))

    def undo(self) -> None:
        """A stand-in that someone else holds, or has patched over, passes through from now on."""
        self._active = False
        while self._made:
            owner, name, original, dressed = self._made.pop()
            if inspect.getattr_static(owner, name, None) is dressed:
                setattr(owner, name, original)
