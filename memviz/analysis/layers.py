"""A pool's bytes by role and by layer, with repeated layers folded into one."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from memviz.model.labels import Layer, Role, layer_in, role_in
from memviz.model.site_totals import ranked
from memviz.model.units import format_bytes

NO_LAYER = "(no layer)"
MAX_DEPTH = 32
_LISTS = ("ModuleList", "ModuleDict")

Path = tuple[str, ...]


@dataclass(frozen=True)
class RoleShare:
    name: str
    bytes: int
    requested_bytes: int | None
    """Before rounding. None if that is unknown for some of its blocks."""


@dataclass(frozen=True)
class LayerShare:
    """A layer's own bytes, without its children's."""

    name: str | None
    """None outside any layer."""
    class_name: str | None
    bytes: int


@dataclass
class LayerNode:
    """One layer, or all the repeats of one, with its children's bytes."""

    name: str
    class_name: str
    roles: Counter[Role] = field(default_factory=Counter)
    repeats: Counter[str] = field(default_factory=Counter)
    """The bytes of each layer that is folded into it."""
    children: dict[str, "LayerNode"] = field(default_factory=dict)
    lacks_children: bool = False
    """It has only the bytes that its own code allocates."""

    @property
    def bytes(self) -> int:
        return self.roles.total()

    @property
    def about(self) -> str:
        count, sizes = len(self.repeats), set(self.repeats.values())
        if self.lacks_children:
            return "its own code, outside its children"
        if count < 2:
            return self.class_name
        each = format_bytes(self.bytes // count)
        return (
            f"{count} layers, {each} {'each' if max(sizes) < 1.05 * min(sizes) else 'on average'}"
        )


class LayerNames:
    """Folds the numbered children of a module into `*` where they are repeats of one class."""

    def __init__(self, layers: Mapping[int, Layer]) -> None:
        self._layers = dict(layers)
        self._classes = {_path(layer.name): layer.class_name for layer in self._layers.values()}
        self._children: defaultdict[Path, set[str]] = defaultdict(set)
        for path in self._classes:
            for depth in range(len(path)):
                self._children[path[:depth]].add(path[depth])
        self._repeats_in = functools.cache(self._find_repeats)
        self._folded = functools.cache(self._fold)
        self._has_repeats = functools.cache(self._look_for_repeats)

    def layer(self, label: int) -> Layer | None:
        number = layer_in(label)
        return (self._layers.get(number) or Layer(f"(layer {number})", "")) if number else None

    def _find_repeats(self, parent: Path) -> frozenset[str]:
        by_class: defaultdict[str, set[str]] = defaultdict(set)
        for name in filter(str.isdecimal, self._children.get(parent, ())):
            by_class[self._classes.get((*parent, name), "")].add(name)
        if len(by_class) > 1:  # then only whole blocks are repeats, and not each Linear
            blocks = (n for n in by_class.values() if (*parent, min(n)) in self._children)
            most = max(blocks, key=lambda names: (len(names), min(names)), default=set())
        else:
            most = next(iter(by_class.values()), set())
        return frozenset(most if len(most) > 1 else ())

    def _look_for_repeats(self, path: Path) -> bool:
        children = self._children.get(path, ())
        return bool(self._repeats_in(path)) or any(self._has_repeats((*path, c)) for c in children)

    def _fold(self, path: Path) -> Path:
        return tuple("*" if n in self._repeats_in(path[:at]) else n for at, n in enumerate(path))

    def _group_depth(self, path: Path) -> int:
        """Down to the parts of the first repeated block, or else to the model's main parts."""
        folded = self._folded(path)
        if "*" in folded:
            return folded.index("*") + 2
        for depth in range(1, len(path)):
            is_alone = len(self._children[path[: depth - 1]]) == 1
            if not (is_alone or self._has_repeats(path[:depth])):
                return depth
        return len(path)

    def _is_split(self, path: Path) -> bool:
        return self._group_depth((*path, min(self._children[path]))) > len(path)

    def group_of(self, label: int) -> str:
        """The name of the row that a block with this label is counted in, in a short list."""
        if (layer := self.layer(label)) is None:
            return NO_LAYER
        path = _path(layer.name)
        return ".".join(self._folded(path)[: self._group_depth(path)]) or layer.title

    def groups(self, by_label: Mapping[int, int]) -> list[LayerNode]:
        """Largest first. They have no children, and add up to all the bytes."""
        found: dict[str, LayerNode] = {}
        for label, nbytes in by_label.items():
            path = _path(layer.name) if (layer := self.layer(label)) else ()
            depth, name = self._group_depth(path), self.group_of(label)
            is_own = bool(layer) and path in self._children and self._is_split(path)
            path = path[:depth]
            kind = self._classes.get(path, "") if layer else ""
            node = found.setdefault(name, LayerNode(name, kind, lacks_children=is_own))
            _add(node, path, label, nbytes)
        return largest_first(found.values())

    def tree(self, by_label: Mapping[int, int]) -> LayerNode:
        """The tree of layers. Bytes that have no layer are left out."""
        root = LayerNode("", self._classes.get((), ""))
        for label, nbytes in by_label.items():
            if (layer := self.layer(label)) is None:
                continue
            node, path = root, _path(layer.name)
            folded = self._folded(path)
            _add(root, (), label, nbytes)
            for depth, name in enumerate(folded, 1):
                if name not in node.children:
                    kind = self._classes.get(path[:depth], "")
                    node.children[name] = LayerNode(".".join(folded[:depth]), kind)
                node = node.children[name]
                _add(node, path[:depth], label, nbytes)
        return root

    def finder(self, names: Iterable[str]) -> Callable[[int], str | None]:
        """Gives a function that tells which of those layers a label's layer is part of."""
        paths = {_path(name): name for name in names}

        @functools.cache
        def find(label: int) -> str | None:
            path = _path(layer.name) if (layer := self.layer(label)) else ()
            return next(
                (paths[path[:n]] for n in range(1, len(path) + 1) if path[:n] in paths), None
            )

        return find

    def folded(self, names: Iterable[str]) -> str:
        """Those layers in few words, as in `model.layers.*`."""
        groups = list(dict.fromkeys(".".join(self._folded(_path(name))) for name in names))
        return ", ".join(groups[:3]) + ", …" * (len(groups) > 3)

    def _called(self, path: Path) -> list[Path]:
        """A list of modules is never called, but its members are."""
        if self._classes.get(path, _LISTS[0]) not in _LISTS:
            return [path]
        inner = (self._called((*path, name)) for name in self._children.get(path, ()))
        return [each for paths in inner for each in paths]

    def _in_order(self, paths: Iterable[Path]) -> list[str]:
        """The names of the outermost of those paths, in the model's order."""
        found = {each for path in paths for each in self._called(path) if each}
        outermost = {p for p in found if not any(p[:n] in found for n in range(1, len(p)))}
        return [".".join(path) for path in self._classes if path in outermost]

    def outermost(self, names: Iterable[str]) -> list[str]:
        return self._in_order(map(_path, names))

    def matching(self, pattern: str) -> list[str]:
        """The layers that match a glob or a class name. A glob may omit the start of the path."""
        for glob in (pattern, f"*.{pattern}"):
            found = [
                path
                for path, kind in self._classes.items()
                if path and (kind == pattern or fnmatchcase(".".join(path), glob))
            ]
            if found:
                return self._in_order(found)
        return []

    def blocks_to_checkpoint(self) -> list[list[str]]:
        """Sets of layers that could be checkpointed: repeated blocks first, then other parts."""
        blocks = [path for path in self._classes if path and path in self._children]
        levels: defaultdict[tuple[bool, int], list[Path]] = defaultdict(list)
        for path in blocks:
            if (folded := self._folded(path))[-1] == "*":
                levels[False, folded.count("*")].append(path)
            elif "*" not in folded:
                levels[True, len(path)].append(path)
        ways = dict.fromkeys(tuple(self._in_order(levels[key])) for key in sorted(levels))
        return [list(names) for names in ways if len(names) > 1]

    def shares(self, by_label: Mapping[int, int]) -> tuple[LayerShare, ...]:
        totals: Counter[Layer | None] = Counter()
        for label, nbytes in by_label.items():
            totals[self.layer(label)] += nbytes
        rows = [
            LayerShare(*layer, nbytes) if layer else LayerShare(None, None, nbytes)
            for layer, nbytes in (+totals).items()
        ]
        return tuple(sorted(rows, key=lambda row: (-row.bytes, row.name or "")))


def _path(name: str) -> Path:
    return tuple(name.split(".", MAX_DEPTH)) if name else ()


def _add(node: LayerNode, path: Path, label: int, nbytes: int) -> None:
    if nbytes:
        node.roles[role_in(label)] += nbytes
        node.repeats[".".join(path)] += nbytes


def largest_first(nodes: Iterable[LayerNode]) -> list[LayerNode]:
    return sorted((node for node in nodes if node.bytes), key=lambda node: (-node.bytes, node.name))


def role_shares(by_label: Mapping[int, int], requested: Mapping[int, int]) -> Iterator[RoleShare]:
    """Largest first."""
    totals: Counter[str] = Counter()
    asked: dict[str, int | None] = {}
    for label, nbytes in by_label.items():
        if nbytes:
            name = role_in(label).key
            totals[name] += nbytes
            so_far = asked.get(name, 0)
            asked[name] = None if so_far is None or not label else so_far + requested.get(label, 0)
    return (RoleShare(name, nbytes, asked[name]) for name, nbytes in ranked(totals.items()))
