"""How much of each pool CuPy's cached FFT plans hold.

Each thread has its own caches, and the public way to them asks CUDA for the current device. But
each cache's list of plans has a finaliser, and `weakref` keeps all of those in one place.
At exit they have run and are gone, while the plans are still there, so the heap is searched.
"""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

from memviz.capture.polling import set_value
from memviz.libraries.cupy._native import mirrors
from memviz.model.events import Tally


def count_plans() -> None:
    if (cache := sys.modules.get("cupy.fft._cache")) is None:
        return
    held: Counter[int] = Counter()
    for memory in {id(memory): memory for memory in _work_areas(cache)}.values():
        held[id(getattr(memory, "pool", None))] += memory.size
    for key, mirror in mirrors.copy().items():
        set_value(mirror.ledger, Tally.PLAN_CACHE, held[key])


def _work_areas(cache: Any) -> Iterator[Any]:
    for node in _nodes(cache):
        areas = getattr(node.plan, "work_area", None)
        for area in areas if isinstance(areas, list) else [areas]:
            if area is not None:
                yield area.mem


def _nodes(cache: Any) -> Iterator[Any]:
    if weakref.finalize._shutdown:  # type: ignore[attr-defined]
        yield from (thing for thing in gc.get_objects() if type(thing) is cache._Node)
        return
    finalisers = weakref.finalize._registry.copy().values()  # type: ignore[attr-defined]
    waiting = [f.args[0] for f in finalisers if f.args and type(f.args[0]) is cache._LinkedList]
    seen = set()
    while waiting:
        for node in gc.get_referents(waiting.pop()):
            if type(node) is cache._Node and id(node) not in seen:
                seen.add(id(node))
                waiting.append(node)
                yield node
