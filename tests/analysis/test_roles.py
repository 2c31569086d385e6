"""Roles and layers of a recorded run, and how layers fold."""

import json

import pytest

import memviz
from memviz.analysis.layers import LayerNames
from memviz.model.labels import Layer, Role, label_of
from memviz.views.state.columns import columns_in
from tests.support.runs import DATA, MEMVIZ, call

LLAMA = DATA / "recordings/v4-layers.memviz"
# Eight layers of four 768 x 768 and three 768 x 3072 matrices and two norms; two tables; a norm.
WEIGHTS = 4 * (8 * (4 * 768 * 768 + 3 * 768 * 3072 + 2 * 768) + 2 * 16000 * 768 + 768)


def groups_of(**classes):
    """The group of each path. In their names, `_` stands for a dot."""
    paths = [name.strip("_").replace("_", ".") for name in classes]
    names = LayerNames(dict(enumerate(map(Layer, paths, classes.values()), 1)))
    return [names.group_of(label_of(n, Role.OTHER)) for n in range(1, len(paths) + 1)]


def test_repeats_fold_and_are_split_one_level_further():
    assert groups_of(
        _="Net",
        body="List",
        body_0="Block",
        body_0_mlp="Mlp",
        body_0_mlp_up="Linear",
        body_1="Block",
        body_1_mlp="Mlp",
        head="Head",
        head_out="Linear",
    ) == [
        *(
            "Net",
            "body",
            "body.*",
            "body.*.mlp",
            "body.*.mlp",
            "body.*",
            "body.*.mlp",
            "head",
            "head",
        )
    ]


def test_unlike_neighbours_do_not_fold():
    assert groups_of(_0="Linear", _1="ReLU", _2="Linear") == ["0", "1", "2"]
    assert groups_of(_0="Conv", _1="Block", _1_a="Conv", _2="Block", _2_a="Conv") == [
        *("0", "*", "*.a", "*", "*.a")
    ]


def test_a_wrapper_with_one_child_is_looked_into():
    found = groups_of(base="Lora", base_left="A", base_left_x="B", base_right="C")
    assert found == ["base", "base.left", "base.left", "base.right"]


def test_the_json_has_each_layers_own_bytes_and_each_role(tmp_path):
    data = json.loads(
        call([*MEMVIZ, "summary", LLAMA, "--at", "failure", "--json"], tmp_path).stdout
    )
    for part in ("layers", "roles"):
        assert sum(row["bytes"] for row in data[part]) == data["in_use_bytes"]
    roles = {role["name"]: role["requested_bytes"] for role in data["roles"]}
    assert (roles["parameter"], roles["optimizer_state"] // WEIGHTS) == (WEIGHTS, 2)
    layers = {row["name"]: row for row in data["layers"]}
    # It has not run in the step that failed, so it has only its weight and Adam's two moments.
    assert layers["model.layers.7.mlp.up_proj"]["class"] == "Linear"
    assert layers["model.layers.7.mlp.up_proj"]["bytes"] // (3 * 4 * 768 * 3072) == 1
    assert layers[None]["class"] is None


@pytest.mark.parametrize("by", ["role", "layer"])
def test_the_timelines_bands_are_those_of_each_moment(by):
    dashboard = memviz.open(LLAMA)._frozen_dashboard()
    pool = dashboard.pools()[0]
    stacked = pool | pool["stackings"][by]
    columns = columns_in(stacked)
    assert len(columns) > 100
    for column in columns[1::9]:
        for side, cursor in enumerate(column.cursors):
            moment = dashboard.moment(pool["id"], {"cursor": cursor, "time": column.start})
            held = {band["key"]: band["bytes"] for band in moment.get("bands", {}).get(by, ())}
            for band, levels in zip(stacked["sites"], column.sites, strict=False):
                assert levels[side] == pytest.approx(held.get(band and band["key"], 0), rel=1e-6)


def test_a_snapshots_roles_are_marked_as_estimates():
    moment = memviz.open(DATA / "pytorch/steady.pickle.gz").breakdown()
    assert moment.roles_are_estimates
    assert "by role" not in repr(moment).lower()
    assert sum(role.bytes for role in moment.roles) == moment.in_use_bytes
    assert [layer.name for layer in moment.layers] == [None]


def test_a_snapshots_annotations_are_its_layers():
    def entry(action, address, **more):
        return {"action": action, "addr": address, "size": 512, "stream": 0, **more}

    block = {"size": 512, "requested_size": 512, "state": "active_allocated"}
    segment = {"device": 0, "address": 2**21, "total_size": 2**21, "blocks": [block] * 3}
    trace = [
        entry("alloc", 2**21, user_metadata="encoder"),
        *(entry("alloc", 2**21 + 512 * n) for n in (1, 2)),
        entry("annotate", 2**21 + 512, user_metadata="<b>cache</b>"),
    ]
    run = memviz.open({"segments": [segment], "device_traces": [trace]})
    layers = {layer.name: layer.bytes for layer in run.breakdown().layers}
    assert layers == {"encoder": 512, "<b>cache</b>": 512, None: 512}
    assert run.to_pandas("blocks").role.isna().all()


def test_a_run_with_no_failure_or_no_roles_says_so():
    run = memviz.open(DATA / "pytorch/steady.pickle.gz")
    with pytest.raises(ValueError, match="No failure of pytorch on cuda:0"):
        run.breakdown("failure")
    with pytest.raises(ValueError, match="No role of pytorch is known"):
        run.plot("timeline", by="role")
