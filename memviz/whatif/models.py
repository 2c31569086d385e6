"""What a SPEC stands for."""

import functools
import os
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from memviz.allocators.allocator import Allocator
from memviz.allocators.arena import ArenaPool
from memviz.allocators.bucket import BucketPool
from memviz.allocators.cupy_pool import CuPyPool
from memviz.allocators.direct import DirectAllocator
from memviz.allocators.pytorch_pool import PyTorchPool
from memviz.devices.simulated import SimulatedDevice
from memviz.ledger.pytorch_settings import PyTorchSettings
from memviz.model.cached import cached_property
from memviz.model.units import parse_size
from memviz.whatif.devices import QuietDevice

Maker = Callable[[SimulatedDevice], Allocator]

_SPECS = "cupy, bucket, bucket:round, arena, direct, pytorch, pytorch:SETTINGS or file.py:Class"


@dataclass(frozen=True)
class Model:
    """Two models are equal if they make the same allocator."""

    key: object
    spec: str = field(compare=False)
    make: Maker = field(compare=False)
    family: str | None = field(default=None, compare=False)
    """None for a user's own allocator."""
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def is_monotonic(self) -> bool:
        """It can release all its cache, so if it fits in one capacity, it fits in any above."""
        return self.family in ("bucket", "direct")

    @cached_property
    def pytorch(self) -> PyTorchSettings | None:
        return PyTorchSettings.parse(self.options["settings"]) if self.family == "pytorch" else None


def models_of(given: Iterable[object]) -> list[Model]:
    """Each item is a candidate, or a list of them."""
    flat = (item if isinstance(item, list | tuple) else [item] for item in given)
    models = (model_of(candidate) for items in flat for candidate in items)
    return list({(model.spec, model): model for model in models}.values())


def model_of(given: object) -> Model:
    if isinstance(given, str):
        return _parse(given)
    if isinstance(given, Allocator) or not callable(given):
        raise TypeError(
            "A candidate is a SPEC, or an allocator's class, or a function that makes an allocator "
            f"from a device, not {given!r}."
        )
    return Model(id(given), _name_of(given), given)


def _name_of(maker: object) -> str:
    if isinstance(maker, functools.partial):
        options = ", ".join(f"{key}={value!r}" for key, value in maker.keywords.items())
        return f"{_name_of(maker.func)}({options})"
    return getattr(maker, "__name__", type(maker).__name__)


def _parse(spec: str) -> Model:
    family, _, text = spec.strip().partition(":")
    if family not in _FAMILIES:
        path, _, name = spec.rpartition(":")
        if not path.endswith(".py"):
            raise ValueError(f"{spec!r} is not an allocator that memviz knows. Give {_SPECS}.")
        return Model(spec, spec, _class_in(path, name))
    kind, read_options = _FAMILIES[family]
    try:
        options = read_options(text)
        make = functools.partial(kind, **options)
        key = make(QuietDevice())._replay_spec()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Can't replay {spec!r}: {error}") from None
    return Model(key, spec, make, family, options)


def _options(text: str, readers: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    options = {}
    for option in filter(None, "".join(text.split()).split(",")):
        key, has_value, value = option.partition(":")
        if not has_value and key in ("exact", "page", "round"):
            key, value = "rounding", key
        if key not in readers:
            known = f"Its settings are {', '.join(readers)}" if readers else "It has none"
            raise ValueError(f"it has no setting {option.partition(':')[0]!r}. {known}.")
        options[key] = readers[key](value)
    return options


def _number(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdecimal() else text


def _bucket_options(text: str) -> dict[str, Any]:
    readers: dict[str, Callable[[str], Any]] = {
        "rounding": str,
        "cutoff": _number,
        "reserve_percent": _number,
    }
    # The default would come from this process's environment, which says nothing of the run's.
    return {"reserve_percent": 5} | _options(text, readers)


def _arena_options(text: str) -> dict[str, Any]:
    def truth(word: str) -> bool | str:
        return {"True": True, "False": False}.get(word, word)

    return _options(text, {"init_bytes": parse_size, "can_grow": truth})


_FAMILIES: dict[str, tuple[Callable[..., Allocator], Callable[[str], dict[str, Any]]]] = {
    "pytorch": (PyTorchPool, lambda text: {"settings": text}),
    "cupy": (CuPyPool, lambda text: _options(text, {})),
    "arena": (ArenaPool, _arena_options),
    "bucket": (BucketPool, _bucket_options),
    "direct": (DirectAllocator, lambda text: _options(text, {})),
}


def built_in_model(spec: str) -> Model | None:
    """Parses a SPEC that was read from a recording, and so must never run code."""
    try:
        return _parse(spec) if spec.partition(":")[0] in _FAMILIES else None
    except ValueError:
        return None


def _class_in(path: str, name: str) -> Maker:
    """Runs the file as a module, with its folder on the path as a script's would be."""
    path = os.path.abspath(os.path.expanduser(path))
    with open(path, "rb") as file:
        source = file.read()
    module = types.ModuleType(f"memviz_candidate_{abs(hash(path))}")
    module.__file__, sys.modules[module.__name__] = path, module
    sys.path.insert(0, folder := os.path.dirname(path))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise ValueError(f"Running {path} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if not callable(found := getattr(module, name, None)):
        classes = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, Allocator) and value is not Allocator
        ]
        raise ValueError(
            f"{path} has no class {name!r}. Its allocators are: {', '.join(classes) or 'none'}."
        )
    return cast(Maker, found)
