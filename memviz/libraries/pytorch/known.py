"""The process's models and optimisers, known by weak references alone.

The tracker gives the addresses of those that it meets in the frames that allocate. In return it is
told each module's layer.
"""

import weakref
from typing import Any

from memviz.capture.recorder import RECORDER
from memviz.libraries.process_memory import open_memory
from memviz.libraries.pytorch import _native, layers
from memviz.model.labels import Layer


class _Reference(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address", "is_a_model", "is_in_a_model", "layer", "listed_in")
    address: int
    layer: int
    is_a_model: bool
    is_in_a_model: bool
    listed_in: tuple[dict[int, "_Reference"], ...]


class KnownObjects:
    """One thread at a time may call it. Any may drop one of its objects."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._kinds = torch, (torch.nn.Module, torch.optim.Optimizer)
        self._all: dict[int, _Reference] = {}
        self._models: dict[int, _Reference] = {}
        self._optimizers: dict[int, _Reference] = {}
        self._named_models: list[int] = []
        self.optimizers_met = 0

    def forget_all(self) -> None:
        for references in (self._all, self._models, self._optimizers):
            references.clear()
        _native.forget_all_addresses()

    @property
    def has_news(self) -> bool:
        """Whether a model has been met or has died since they were last named."""
        return list(self._models) != self._named_models

    def models(self) -> list[Any]:
        return _alive(self._models)

    def optimizers(self) -> list[Any]:
        return _alive(self._optimizers)

    def meet_strangers(self) -> None:
        if not _native.has_strangers():
            return
        with open_memory() as memory:
            for address, is_nested in _native.take_strangers():
                if address in self._all:
                    continue
                if (found := _native.object_at(address, memory.fileno(), self._kinds)) is None:
                    _native.forget_address(address)
                else:
                    self._meet(found, is_nested)

    def search_the_heap(self) -> None:
        found = _native.instances_of(self._kinds)
        modules = [each for each in found if isinstance(each, self._kinds[0])]
        inner = {id(child) for each in modules for _, child in layers.attributes(each, "_modules")}
        for each in found:
            is_new = id(each) not in inner and id(each) not in self._all
            if is_new and (isinstance(each, self._kinds[1]) or layers.is_on_a_gpu(each)):
                self._meet(each)

    def meet_copy(self, module: Any, copy: Any) -> None:
        """The copy gets the module's layer."""
        if id(module) not in self._all:
            self._meet(module)
            self.name_layers()
        self._remember(copy, self._all[id(module)].layer)

    def _meet(self, found: Any, is_nested: bool = False) -> None:
        if isinstance(found, self._kinds[1]):
            self._optimizers[id(found)] = self._remember(found, 0)
            self.optimizers_met += 1
        elif is_nested and (
            layers.is_plain(found) or isinstance(found, self._torch.fx.GraphModule)
        ):
            self._remember(found, 0)  # so its blocks are of whichever layer calls it
        elif layers.is_plain(found):
            name = type(found).__name__
            self._remember(found, RECORDER.number_layer(Layer(name, name)))
        else:
            self._models[id(found)] = self._remember(found, 0)

    def _remember(self, found: Any, layer: int) -> _Reference:
        if (known := self._all.get(id(found))) is None:
            known = _Reference(found, _native.forget_the_dead)
            known.address, known.is_a_model, known.is_in_a_model = id(found), False, False
            known.layer, known.listed_in = -1, (self._all, self._models, self._optimizers)
            self._all[id(found)] = known
        if known.layer != layer:
            _native.set_layer(known.address, layer)
            known.layer = layer
        return known

    def name_layers(self) -> list[tuple[Any, int]]:
        """Gives each model's modules, with the numbers of their layers."""
        candidates = self._models.copy()
        if not candidates.keys() >= set(self._named_models):  # its parts may have outlived it
            candidates |= {n: known for n, known in self._all.copy().items() if known.is_in_a_model}
        roots, named = layers.name_models(m for m in _alive(candidates) if not layers.is_plain(m))
        modules = [(module, RECORDER.number_layer(layer)) for module, layer in named]
        for module, layer in modules:
            self._remember(module, layer).is_in_a_model = True
        models = {id(root): candidates[id(root)] for root in roots}
        self._models.clear()
        self._models.update(models)
        self._named_models = list(models)
        for address, known in candidates.items():
            known.is_a_model = address in models
        return modules


def _alive(references: dict[int, _Reference]) -> list[Any]:
    return [found for known in references.copy().values() if (found := known()) is not None]
