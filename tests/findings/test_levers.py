"""The ranked changes for a step that is too large."""

import json
import shlex
from pathlib import Path

import pytest

import memviz
from memviz.capture.command import without_secrets
from tests.support.runs import DATA
from tests.support.tools import MiB

STEP = Path(__file__).with_name("programs") / "too_large_a_step.py"


def failure_in(path):
    return memviz.open(DATA / path).summary().findings[0]


@pytest.mark.parametrize(
    ("path", "changes"),
    [
        ("jobs/foreach_adam", [("no_foreach", True), ("adafactor", True), ("fewer_trained", None)]),
        ("jobs/optimizer_too_big", [("adafactor", True), ("fewer_trained", None)]),
        ("jobs/large_vocabulary", [("smaller_batch", True)]),
        ("recordings/v4-layers", [("smaller_batch", True), ("checkpoint", True)]),
        ("sizes/predictions_collected", [("cpu", None)]),
    ],
)
def test_changes_are_ranked_and_only_a_known_saving_is_quoted(path, changes):
    found = failure_in(f"{path}.memviz")
    assert [(change.name, change.is_enough) for change in found.changes] == changes
    assert ("fewer_trained", None) not in changes or found.changes[-1].saving_bytes is None


def test_the_need_counts_the_state_that_is_still_to_come():
    need = failure_in("jobs/optimizer_too_big.memviz").figures["estimated_need_bytes"]
    assert need == pytest.approx(4785 * MiB + 64 * MiB, rel=0.05)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--api-key=abc --lr 0.1", "--api-key=HIDDEN --lr 0.1"),
        ("--token abc --use-token --x 1", "--token HIDDEN --use-token --x 1"),
        ("--model hf_abcdefghijkl --tokenizer t5", "--model HIDDEN --tokenizer t5"),
        ("--data https://host/a.csv?sig=1 out=/a/b", "--data HIDDEN out=/a/b"),
        ("""--hub '{"token":"a"}' """, "--hub HIDDEN"),
    ],
)
def test_secrets_in_the_command_are_not_kept(words, shown):
    assert " ".join(without_secrets(shlex.split(words))) == shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "size", "first"),
    [("train", 64, "smaller_batch"), ("train", 1, "checkpoint"), ("infer", 64, "no_grad")],
)
def test_a_first_forward_pass_gets_its_whole_need_and_its_own_command(cuda, how, size, first):
    words = [how, "--batch_size", str(size), "--name", "a b", "--hf-token", "abc"]
    told = json.loads(cuda(STEP, *words).stdout)
    assert told["changes"][0]["name"] == first
    line = f"memviz fit {STEP} {how} --batch_size {{n}} --name 'a b' --hf-token HIDDEN"
    assert (f"\n    {line}" in told["message"]) == (size > 1)
    assert "abc" not in told["message"]
    if how == "train":
        need = told["figures"]["estimated_need_bytes"]
        assert 0.85 * told["real_need_bytes"] < need <= told["real_need_bytes"]
        assert f"{told['trained_mib']:.1f} MiB of gradients" in told["message"]
