"""Checkpointing is predicted from one run. The truth is a rerun with those layers checkpointed."""

import json

import pytest

import memviz
from tests.support.runs import DATA, MEMVIZ, call
from tests.support.tools import ROOT

RERUNS = json.loads((DATA / "sizes" / "reruns.json").read_text())


def plan(name, checkpoint=True, **options):
    run = memviz.open(DATA / "sizes" / f"{name}.memviz")
    return run.what_if(checkpoint=checkpoint, **options).checkpointing


@pytest.mark.parametrize(
    ("model", "layers", "count"),
    [
        ("llama", "model.layers.*", 6),
        ("llama", "LlamaDecoderLayer", 6),
        ("llama", "layers", 6),
        ("resnet", "*.stages.*.layers.*", 16),
        ("unet", "down.*, up.*", 7),
    ],
)
def test_the_peak_is_that_of_a_rerun(model, layers, count):
    found, truth = plan(f"plain_{model}", layers), RERUNS[f"checkpointed_{model}"]
    assert len(found.layers) == count
    assert found.peak_requested_bytes == pytest.approx(truth["requested_bytes"], rel=0.01)
    assert found.peak_reserved_bytes == pytest.approx(truth["reserved_bytes"], rel=0.05)


def test_less_room_takes_more_layers_and_enough_room_takes_none():
    plans = [plan("plain_llama", capacity_bytes=f"{mib}MiB") for mib in (3000, 2600, 2100)]
    assert 0 == len(plans[0].layers) < len(plans[1].layers) < len(plans[2].layers) < 6
    assert all(each.fits for each in plans)
    assert "fits as it is" in plans[0].verdict


def test_it_says_when_the_peak_is_elsewhere():
    assert "can't help. The peak is in the optimiser's step" in plan("vit_2").verdict
    assert plan("vit_2").lines == ()
    short = plan("lora_4", capacity_bytes="900MiB")
    assert short.fits is False
    assert "not enough. The peak is the logits" in short.verdict


def test_a_run_that_failed_gets_estimates_and_no_peak_reserved():
    path = DATA / "sizes" / "long_sequence.memviz"
    printed = call([*MEMVIZ, "whatif", path, "--checkpoint"], ROOT).stdout
    assert "8 layers      estimated" in printed
    assert "for name in [f'transformer.h.{n}' for n in range(8)]:" in printed
    assert plan("long_sequence").peak_reserved_bytes is None


def test_layers_that_are_not_there_are_refused():
    with pytest.raises(ValueError, match=r"'decoder\.\*'.*Layers to try: model\.layers\.\*"):
        plan("plain_llama", "decoder.*")
    with pytest.raises(ValueError, match="no layers to checkpoint"):
        memviz.open(DATA / "pytorch" / "steady.pickle.gz").what_if(checkpoint=True)
    with pytest.raises(TypeError, match="a glob of layers"):
        plan("plain_llama", 3)


@pytest.mark.slow
def test_the_pasted_lines_make_a_job_fit_and_fewer_layers_would_not(cuda):
    cuda(ROOT / "tests/whatif/programs/pasted_checkpoints.py")
