"""The timeline of each pool that has labels, stacked by role and by layer."""

import functools
from collections.abc import Collection

from memviz.history.series import RunSeries, Sites
from memviz.views.palette import SITES
from memviz.views.state.layers import GROUPINGS, ROLES, Grouping, LabelNames
from memviz.views.state.part import Part
from memviz.views.state.pool import recolour, stacking


class Stackings:
    def __init__(self, labels: LabelNames, columns: int, cursor: int, start_ns: int) -> None:
        self._start_ns = start_ns
        self.series = {
            grouping: RunSeries(
                Sites(functools.partial(labels.band_of, grouping)),
                columns,
                cursor,
                start_ns,
                by_label=True,
            )
            for grouping in GROUPINGS
        }
        self._role_slots = [self.series["role"].sites.slot_of(role) for role in ROLES[: len(SITES)]]
        self._layer_slots: dict[int, list[int]] = {}

    def keep_only(self, numbers: Collection[int]) -> None:
        self._layer_slots = {n: slots for n, slots in self._layer_slots.items() if n in numbers}

    def slots(self, grouping: Grouping, number: int) -> list[int]:
        return self._role_slots if grouping == "role" else self._layer_slots[number]

    def part(self, number: int) -> Part | None:
        """None until some block has a layer."""
        by_layer = self.series["layer"]
        if not all(number in series.by_pool for series in self.series.values()):
            return None
        before, of_all = self._layer_slots.get(number, []), self._layer_slots.values()
        slots = recolour(before, by_layer.by_pool[number], of_all)
        if all(slot < 0 or by_layer.sites.by_slot[slot].label[0] == "(" for slot in slots):
            return None
        self._layer_slots[number] = slots
        parts = {
            grouping: stacking(series, number, self.slots(grouping, number), self._start_ns)
            for grouping, series in self.series.items()
        }
        lasting_first = sorted(range(len(SITES)), key=lambda n: 1 < n < 5)
        most = self.series["role"].by_pool[number].most_held()
        has_roles = any(most[slot] for slot in self._role_slots if slot < len(most))
        by_role = parts["role"] | {"order": lasting_first} if has_roles else None
        return {"role": by_role, "layer": parts["layer"]}
