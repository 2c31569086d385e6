"""Finds arrays by walking out from what a user can name, nearest first."""

import gc
import itertools
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from memviz.capture.threads import other_threads_frames
from memviz.holders.arrays import gradient_of
from memviz.holders.paths import Step, can_delete, spell, steps_from, steps_from_array, variables_of
from memviz.model.arrays import Array
from memviz.model.faults import raise_if_from_a_signal
from memviz.model.sites import ipython_shell
from memviz.model.traits import array_readers

VARIABLE, OUTPUT, TRACEBACK, CYCLE, MODULE = "variable", "output", "traceback", "cycle", "module"
MAX_WAYS = 4
PART = 1024
# A longer path is printed with only this many steps at each end.
STEPS_SPELT = 100

_LEAVES = frozenset({int, float, complex, bool, str, bytes, type(None), range, CodeType})
_LEAVES |= {BuiltinFunctionType}
_STDLIB = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Way(NamedTuple):
    """How an object is reached: a step from another way, or from a root."""

    before: "Way | None"
    step: Step
    kind: str
    role: str | None
    can_delete: bool
    """Whether `del` on the whole path would work."""
    length: int = 0
    beginning: "Way | None" = None
    """Its first `STEPS_SPELT` steps, if it has more."""

    def then(self, step: Step, role: str | None, can_delete: bool) -> "Way":
        beginning = self if self.length == STEPS_SPELT else self.beginning
        return Way(self, step, self.kind, role, can_delete, self.length + 1, beginning)

    def root(self) -> "Way":
        way = self.beginning or self
        while way.before is not None:
            way = way.before
        return way

    def without_keys(self) -> "Way":
        """A dict's keys are the job's data, and may be secrets."""
        ways, way = [self], self
        while way.before is not None:
            ways.append(way := way.before)
        for each in reversed(ways[:-1]):
            is_text = each.step[0] == "[{}]" and type(each.step[1]) in (str, bytes)
            step = ("{}", "[…]") if is_text else each.step
            way = way.then(step, each.role, each.can_delete)
        return way

    def spelt(self) -> list[str]:
        steps: list[str] = []
        way = self
        while way.before is not None:
            skip_to = way.beginning if len(steps) == STEPS_SPELT else None
            steps.append(spell(way.step) if skip_to is None else "…")
            way = skip_to or way.before
        return [spell(way.step), *reversed(steps)]


Queue = deque[tuple[object, Way, Iterator[tuple[Step, object]]]]


class Sighting(NamedTuple):
    array: Array
    ways: list[Way]


class Walk:
    """It holds the objects that it has seen, so must not outlive the search."""

    def __init__(self, seconds: float) -> None:
        self._deadline, self._readers = time.monotonic() + seconds, array_readers()
        self._array_types = tuple(self._readers)
        self._seen: dict[int, object] = {}
        self._fenced: set[int] = set()
        self.sightings: dict[int, Sighting] = {}
        self.is_complete = True

    def run(self, *, thoroughly: bool) -> None:
        """If `thoroughly`, it also looks at cycles and installed modules."""
        shell = ipython_shell()
        main = shell.user_ns if shell else vars(sys.modules["__main__"])
        hidden = getattr(shell, "user_ns_hidden", {})
        names = [(n, v) for n, v in list(main.items()) if hidden.get(n, self) is not v]
        self._fenced = {id(main), id(shell), id(sys.modules), id(self)}
        self._fenced |= {id(vars(m)) for m in list(sys.modules.values()) if type(m) is ModuleType}
        self._from(VARIABLE, [*names, *_running_variables()])
        if shell:
            self._from(OUTPUT, [("Out", main.get("Out"))])
            for last_three in (main, vars(shell.displayhook)):
                self._from(OUTPUT, ((name, last_three.get(name)) for name in ("_", "__", "___")))
        self._from(TRACEBACK, _traceback_variables())
        if thoroughly and self._has_time():
            self._from(CYCLE, ((f"<{type(thing).__name__}>", thing) for thing in _garbage()))
        modules = sorted(sys.modules.copy().items(), key=lambda item: _is_installed(item[1]))
        for name, module in modules if thoroughly else [m for m in modules if _is_own(m[1])]:
            if type(module) is ModuleType and vars(module) is not main and self._has_time():
                members = list(vars(module).items())
                self._from(MODULE, ((f"{name}.{key}", value) for key, value in members))

    def _has_time(self) -> bool:
        self.is_complete = self.is_complete and time.monotonic() < self._deadline
        return self.is_complete

    def _from(self, kind: str, roots: Iterable[tuple[str, object]]) -> None:
        """A large container goes to the back of the queue after each part of it."""
        waiting: Queue = deque()
        for name, thing in roots:
            self._meet(thing, Way(None, ("{}", name), kind, None, True), waiting)
        while waiting and self._has_time():
            thing, way, steps = entry = waiting.popleft()
            role, count = way.role or _role_of(thing), 0
            with _passing_over_errors():  # it changed under us, or is not what its type says
                for step, member in itertools.islice(steps, PART):
                    count += 1
                    if type(member) not in _LEAVES:
                        is_array = issubclass(type(member), self._array_types)
                        deletable = is_array and can_delete(thing, step)
                        self._meet(member, way.then(step, role, deletable), waiting)
                if count == PART:
                    waiting.append(entry)

    def _meet(self, thing: Any, way: Way, waiting: Queue) -> None:
        key, kind = id(thing), type(thing)
        if key in self._seen:
            self._meet_again(key, way)
            return
        is_foreign = issubclass(kind, type) and way.kind != MODULE and not _is_users(thing)
        if key in self._fenced or issubclass(kind, ModuleType) or is_foreign:
            return
        self._seen[key] = thing
        if not issubclass(kind, self._array_types):
            waiting.append((thing, way, steps_from(thing)))
            return
        with _passing_over_errors():  # a subclass with no storage of its own
            read = next(read for base, read in self._readers.items() if issubclass(kind, base))
            if kind.__name__ == "Parameter":
                way = way._replace(role="parameters")
            if (array := read(thing)) is not None and array.block_bytes:
                self.sightings[key] = Sighting(array, [way])
            holds_objects = array is not None and array.dtype == "object"
            if holds_objects or kind.__dictoffset__:
                waiting.append((thing, way, steps_from_array(thing, holds_objects)))
            if (gradient := gradient_of(thing)) is not None:
                to_gradient = way.then((".{}", "grad"), "gradients", False)
                self._meet(gradient, to_gradient, waiting)

    def _meet_again(self, key: int, way: Way) -> None:
        sighting = self.sightings.get(key)
        if sighting and len(sighting.ways) < MAX_WAYS and way.kind not in (CYCLE, MODULE):
            sighting.ways.append(way)


@contextmanager
def _passing_over_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_if_from_a_signal(error)


def _role_of(thing: object) -> str | None:
    is_optimiser = any(base.__name__ == "Optimizer" for base in type(thing).__mro__)
    return "optimiser state" if is_optimiser else None


def _is_users(kind: type) -> bool:
    return vars(kind).get("__module__") == "__main__"


def _is_installed(module: object) -> bool:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return not isinstance(file, str) or "-packages" in file or file.startswith(_STDLIB)


def _is_own(module: object) -> bool:
    return not _is_installed(module) and not vars(module)["__file__"].startswith(_PACKAGE)


def _running_variables() -> Iterator[tuple[str, object]]:
    callers = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    for frame in [*callers, *other_threads_frames()]:
        file = frame.f_code.co_filename
        is_ours = file.startswith(_PACKAGE) and not file.endswith("demo.py")
        if not (is_ours or "-packages" in file or file.startswith(_STDLIB)):
            yield from _named(frame, "")


def _named(frame: FrameType, where: str) -> Iterator[tuple[str, object]]:
    for name, value in variables_of(frame):
        yield f"{where}{frame.f_code.co_name}(): {name}", value


def _traceback_variables() -> Iterator[tuple[str, object]]:
    errors = [getattr(sys, "last_value", None), sys.exc_info()[1]]
    traces = [getattr(sys, "last_traceback", None)]
    seen: set[int] = set()
    while errors:
        if isinstance(error := errors.pop(), BaseException) and id(error) not in seen:
            seen.add(id(error))
            traces.append(error.__traceback__)
            errors += [error.__cause__, error.__context__]
    for trace in traces:
        for frame, _ in traceback.walk_tb(trace):
            is_the_shell = "/IPython/" in frame.f_code.co_filename.replace(os.sep, "/")
            if id(frame) not in seen and not is_the_shell:
                seen.add(id(frame))
                yield from _named(frame, "the last traceback, ")


def _garbage() -> list[object]:
    """What only cycles keep alive, objects of the user's own classes first. None is freed."""
    debug, before = gc.get_debug(), len(gc.garbage)
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        gc.collect()
        return sorted(gc.garbage[before:], key=lambda thing: type(thing).__module__ == "builtins")
    finally:
        gc.set_debug(debug)
        del gc.garbage[before:]
