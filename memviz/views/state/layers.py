"""A pool by role and by layer: over time, and as a tree at one moment."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from memviz.analysis.layers import NO_LAYER, LayerNames, LayerNode, largest_first
from memviz.model.labels import Layer, Role, role_in
from memviz.model.sites import Site
from memviz.views.state.part import Part

MAX_NODES, MAX_REPEATS = 300, 200
LEAST_SHARE = 0.001

Grouping = Literal["role", "layer"]
GROUPINGS: tuple[Grouping, ...] = ("role", "layer")
# From the bottom of the timeline up. All but the last two have a colour of their own.
ROLES = (
    *(Role.PARAMETER, Role.OPTIMIZER_STATE, Role.GRADIENT, Role.ACTIVATION, Role.TEMPORARY),
    *(Role.WORKSPACE, Role.BUFFER, Role.OTHER),
)


class LabelNames:
    """Keeps up with the layers of a live run."""

    def __init__(self, layers: Callable[[], Mapping[int, Layer]]) -> None:
        self._layers = layers
        self._of_so_many = functools.lru_cache(maxsize=1)(lambda count: LayerNames(layers()))

    @property
    def _names(self) -> LayerNames:
        return self._of_so_many(len(self._layers()))

    def band_of(self, grouping: Grouping, label: int) -> Site:
        """The band of the timeline that a label's blocks are in."""
        return Site(role_in(label).plural if grouping == "role" else self._names.group_of(label))

    def describe(self, label: int) -> tuple[str | None, str | None, str, str | None]:
        """Its layer's path, that path with its repeats folded, its band, and its role."""
        names, role = self._names, role_in(label).plural if label else None
        if (layer := names.layer(label)) is None:
            return None, None, NO_LAYER, role
        return layer.title, names.folded([layer.name]), names.group_of(label), role

    def moment(self, by_label: Mapping[int, int]) -> Part:
        if not any(by_label):
            return {}
        names, total = self._names, sum(by_label.values())
        roles = dict.fromkeys(ROLES, 0)
        for label, nbytes in by_label.items():
            roles[role_in(label)] += nbytes
        groups = names.groups(by_label)
        tree = names.tree(by_label)
        outside = LayerNode(NO_LAYER, "")
        outside.roles.update({role: roles[role] - tree.roles[role] for role in ROLES})
        rows = list(_rows(tree, "", 0, LEAST_SHARE * total)) if tree.bytes else []
        least = sorted(row["bytes"] for row in rows)[-MAX_NODES:][:1]
        return {
            "bands": {
                "role": [{"key": role.plural, "bytes": nbytes} for role, nbytes in roles.items()],
                "layer": [{"key": node.name, "bytes": node.bytes} for node in groups[:MAX_NODES]],
            },
            "layers": [
                *[row for row in rows if row["bytes"] >= least[0]][: 2 * MAX_NODES],
                *(_rows(outside, "", 0, 0) if outside.bytes else ()),
            ],
            "open_layers": sorted({node.name for node in groups[:3]}),
        }


def _rows(node: LayerNode, parent: str, depth: int, least: float) -> Iterator[Part]:
    """A list of layers is shown with the one repeated layer that is all that it holds."""
    while node.name and list(node.children) == ["*"] and node.children["*"].bytes == node.bytes:
        node = node.children["*"]
    children = [child for child in largest_first(node.children.values()) if child.bytes >= least]
    repeats = sorted(node.repeats.items(), key=lambda pair: _in_order(pair[0]))
    yield {
        "key": node.name,
        "name": node.name.removeprefix(f"{parent}.") or node.class_name or "model",
        "class": node.class_name if node.name else "",
        "about": node.about if repeats[1:] else "",
        "depth": depth,
        "bytes": node.bytes,
        "roles": [node.roles[role] for role in ROLES],
        "repeats": repeats[:MAX_REPEATS] if repeats[1:] and node.name.endswith("*") else [],
    }
    for child in children:
        yield from _rows(child, node.name, depth + 1, least)


def _in_order(path: str) -> list[str]:
    return [name.zfill(9) for name in path.split(".")]
