"""Finds the blocks that models and optimisers hold, by their tensors' addresses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from memviz.libraries.pytorch.layers import attributes
from memviz.model.faults import raise_if_from_a_signal
from memviz.model.labels import Role, label_of

MAX_NESTING = 3


class Census:
    """A block that has two owners keeps the label that it is given first."""

    def __init__(self, torch: Any, *, with_gradients: bool) -> None:
        """It may be `with_gradients` only while no other thread can be changing them."""
        self._tensor, self._plain = torch.Tensor, (torch.Tensor, torch.nn.Parameter)
        self._with_gradients = with_gradients
        self._layers: dict[int, int] = {}
        self.labels: dict[int, int] = {}

    def add_modules(self, modules: Iterable[tuple[Any, int]]) -> None:
        """Each comes with its layer's number."""
        for module, layer in modules:
            for _, parameter in attributes(module, "_parameters"):
                self._add_parameter(parameter, layer)
            for _, buffer in attributes(module, "_buffers"):
                self._add(buffer, label_of(layer, Role.BUFFER))

    def _add_parameter(self, parameter: Any, layer: int) -> None:
        if id(parameter) in self._layers or not isinstance(parameter, self._tensor):
            return
        self._layers[id(parameter)] = layer
        self._add(parameter, label_of(layer, Role.PARAMETER))
        has_gradient = self._with_gradients and parameter.is_cuda and parameter.is_leaf
        if has_gradient and (gradient := parameter.grad) is not None:
            self._add(gradient, label_of(layer, Role.GRADIENT))

    def add_optimizer(self, optimizer: Any) -> None:
        own = object.__getattribute__(optimizer, "__dict__")
        for group in list(own.get("param_groups", ())):
            for parameter in list(group["params"]):
                self._add_parameter(parameter, 0)
        for parameter, state in list(own.get("state", {}).items()):
            label = label_of(self._layers.get(id(parameter), 0), Role.OPTIMIZER_STATE)
            for tensor in self._tensors_in(state, MAX_NESTING):
                self._add(tensor, label)

    def _tensors_in(self, value: Any, depth: int) -> Iterator[Any]:
        if isinstance(value, self._tensor):
            yield value
        elif depth and isinstance(value, dict | list | tuple):
            for item in list(value.values() if isinstance(value, dict) else value):
                yield from self._tensors_in(item, depth - 1)

    def _add(self, tensor: Any, label: int, depth: int = MAX_NESTING) -> None:
        """A subclass, such as DTensor or a quantised weight, may keep its data in other tensors."""
        if type(tensor) not in self._plain:
            if not isinstance(tensor, self._tensor):
                return
            if hasattr(type(tensor), "__tensor_flatten__"):
                for inner in self._tensors_in(vars(tensor), depth):
                    self._add(inner, label, depth - 1)
                with suppress(AttributeError):
                    self._add(tensor._local_tensor, label, 0)
                return
        try:
            if tensor.is_cuda and (address := tensor.data_ptr()):
                offset = tensor.storage_offset()
                self.labels.setdefault(address - (offset and offset * tensor.element_size()), label)
        except (RuntimeError, ValueError) as error:  # it is sparse, or not yet initialised
            raise_if_from_a_signal(error)
