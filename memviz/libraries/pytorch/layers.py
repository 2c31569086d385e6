"""Names each module by its path in its model."""

from collections.abc import Iterable, Iterator
from typing import Any

from memviz.model.labels import Layer

# What wrappers call the module that they wrap. They are left out of its path.
_WRAPPED = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})
_WRAPPERS = frozenset({"DistributedDataParallel", "DataParallel"})
MAX_DEPTH = 64

_Tree = dict[int, tuple[Any, str, str]]
"""Each module, its path and its class, by its address."""


def attributes(module: Any, name: str) -> list[tuple[str, Any]]:
    """Reads a dict such as `_modules`. It runs no user code, and accepts a half-built module."""
    held = object.__getattribute__(module, "__dict__").get(name)
    return [item for item in list(held.items()) if item[1] is not None] if held else []


def is_plain(module: Any) -> bool:
    """Whether it is like a loss or an activation function, and no model."""
    return not any(attributes(module, name) for name in ("_modules", "_parameters", "_buffers"))


def is_on_a_gpu(model: Any) -> bool:
    return _has_gpu_tensors(_paths(model))


def _has_gpu_tensors(tree: _Tree) -> bool:
    held = (
        attributes(row[0], kind) for row in tree.values() for kind in ("_parameters", "_buffers")
    )
    return any(getattr(tensor, "is_cuda", False) for tensors in held for _, tensor in tensors)


def class_name(module: Any) -> str:
    return type(_unwrapped(module)[-1]).__name__


def _unwrapped(module: Any) -> list[Any]:
    """Gives it, and all that it wraps."""
    chain = [module]
    while len(chain) < MAX_DEPTH:
        children = dict(attributes(chain[-1], "_modules"))
        is_parallel = any(kind.__name__ in _WRAPPERS for kind in type(chain[-1]).__mro__)
        name = "module" if is_parallel else next(iter(_WRAPPED & children.keys()), None)
        if name not in children:
            break
        chain.append(children[name])
    return chain


def _paths(root: Any) -> _Tree:
    """A shared module has its first path."""
    found: _Tree = {}
    waiting = [(root, "")]
    while waiting:
        module, path = waiting.pop()
        if id(module) not in found:
            children = attributes(module, "_modules")
            chain = _unwrapped(module) if len(children) == 1 else [module]
            for each in chain:
                found.setdefault(id(each), (each, path, type(chain[-1]).__name__))
            if len(chain) > 1:
                children = attributes(chain[-1], "_modules")
            waiting += [(c, f"{path}.{name}" if path else name) for name, c in reversed(children)]
    return found


def name_models(candidates: Iterable[Any]) -> tuple[list[Any], Iterator[tuple[Any, Layer]]]:
    """Gives the candidates that are not part of another, and the layer of each of their modules.

    Models on a GPU come first. If a model's paths clash with an earlier one's, they are prefixed
    with its class's name.
    """
    trees = []
    inner: set[int] = set()
    for root in candidates:
        if id(root) not in inner:
            trees.append((root, tree := _paths(root)))
            inner.update(address for address in tree if address != id(root))
    trees = [(root, tree) for root, tree in trees if id(root) not in inner]
    trees.sort(key=lambda pair: not _has_gpu_tensors(pair[1]))
    return [root for root, _ in trees], _layers(trees)


def _layers(trees: list[tuple[Any, _Tree]]) -> Iterator[tuple[Any, Layer]]:
    taken: set[str] = set()
    named: set[int] = set()
    for root, tree in trees:
        own = [row for address, row in tree.items() if address not in named]
        named.update(tree)
        tops = {path.partition(".")[0] for _, path, _ in own} - {""}
        title = stem = class_name(root)
        for number in range(2, len(taken) + 3):
            title = f"{stem}#{number}" if title in taken else title
        has_prefix, is_first = not taken.isdisjoint(tops), not taken
        taken |= {title} if has_prefix else {title, *tops}
        for module, path, kind in own:
            if not path:
                yield module, Layer("" if is_first else title, kind)
            else:
                yield module, Layer(f"{title}.{path}" if has_prefix else path, kind)
