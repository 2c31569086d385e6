"""What an object refers to, each with the step that a user would write to get there.

It runs none of the user's code: no property, `__iter__`, `__repr__` or `__getattr__`.
"""

import gc
import re
import sys
from collections import deque
from collections.abc import Iterator
from types import CellType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from memviz.capture._native import frame_variables

MAX_KEY_LENGTH = 30

Step = tuple[str, object]
"""A format, and the key or name to put in it. Most steps are never spelt out."""

# A PyTorch module's members are reached as attributes.
_REGISTRIES = ("_modules", "_parameters", "_buffers")


def spell(step: Step) -> str:
    form, key = step
    if form == "[{}]":
        is_plain = type(key) in (int, float, bool, str, bytes, type(None))
        text = repr(key) if is_plain else f"<{type(key).__name__}>"
        return f"[{text if len(text) <= MAX_KEY_LENGTH else text[: MAX_KEY_LENGTH - 1] + '…'}]"
    return f"[{key}]" if form == ".{}" and str(key).isdecimal() else form.format(key)


def steps_from(thing: Any) -> Iterator[tuple[Step, object]]:
    kind = type(thing)
    if issubclass(kind, dict):
        for key, value in dict.items(thing):
            yield ("[{}]", key), value
            yield ("{}", ".keys()"), key
    elif issubclass(kind, list | tuple | deque):
        base = next(base for base in (list, tuple, deque) if issubclass(kind, base))
        for index, value in enumerate(base.__iter__(thing)):
            yield ("[{}]", index), value
    elif kind is FunctionType:
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            yield (" (which captured {})", name), cell
        yield (".{}", "__defaults__"), thing.__defaults__
        yield (".{}", "__kwdefaults__"), thing.__kwdefaults__
    elif kind is FrameType:
        for name, value in variables_of(thing):
            yield (" (its variable {})", name), value
        return
    if kind not in (dict, list, tuple):
        yield from _members(thing)


def steps_from_array(array: Any, holds_objects: bool) -> Iterator[tuple[Step, object]]:
    yield from (((".{}", name), value) for name, value in list(_attributes(array).items()))
    if holds_objects:
        flat = sys.modules["numpy"].ndarray.flat.__get__(array)
        yield from (((".flat[{}]", index), value) for index, value in enumerate(flat))


def can_delete(owner: object, step: Step) -> bool:
    """Whether `del` on this step, as it is spelt, would work."""
    kind, (form, _) = type(owner), step
    if form == "[{}]":
        return not issubclass(kind, tuple) and not re.search("[<…]", spell(step))
    is_fixed = getattr(vars(kind).get("__dataclass_params__"), "frozen", False)
    return form == ".{}" and not is_fixed and kind is not FunctionType


def _members(thing: Any) -> Iterator[tuple[Step, object]]:
    kind = type(thing)
    referents = [] if kind is FunctionType else gc.get_referents(thing)
    for name, value in list(_attributes(thing).items()):
        if name in _REGISTRIES and issubclass(type(value), dict):
            yield from (((".{}", key), member) for key, member in list(dict.items(value)))
        else:
            yield (".{}", name), value
    if issubclass(kind, type | ModuleType | dict | list | tuple | deque):
        return
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                try:
                    yield (".{}", name), slot.__get__(thing)
                except AttributeError:
                    continue
    named = {id(_attributes(thing)), *map(id, list(_attributes(thing).values()))}
    step = ("{}", "" if kind is CellType else f" (inside this {kind.__name__})")
    yield from ((step, value) for value in referents if id(value) not in named)


def _attributes(thing: Any) -> Any:
    kind = type(thing)
    if issubclass(kind, type):
        return type.__dict__["__dict__"].__get__(thing)
    slot = next((vars(b)["__dict__"] for b in kind.__mro__ if "__dict__" in vars(b)), None)
    is_built_in = type(slot).__name__ in ("getset_descriptor", "member_descriptor")
    return slot.__get__(thing) if slot is not None and is_built_in else {}


def variables_of(frame: FrameType) -> list[tuple[str, object]]:
    return [] if frame.f_code.co_name == "<module>" else frame_variables(frame)
