"""Predictions of other sizes and of checkpointing, against real runs on a GPU.

    python benchmarks/sizes.py FOLDER

The runs are kept in the folder, and one that is there already is not made again.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from running import MiB, peaks_of, side_by_side

import memviz

CHECKPOINTED = """'{"gradient_checkpointing": true, "bf16": true}'"""
# Each job's command, which the size follows, its small sizes and its large one.
SCALED = {
    "trainer": ("finetune.py --layers 4 --batch-size", 2, 3, 4, 32),
    "lora": ("finetune.py --layers 4 --lora --half --pretrained --batch-size", 2, 3, 4, 32),
    "ckpt": (
        f"finetune.py --layers 4 --words 4000 --arguments {CHECKPOINTED} --batch-size",
        2,
        3,
        4,
        32,
    ),
    "generate": ("generate.py --batch-size", 2, 3, 4, 256),
    "compiled": ("train.py --layers 2 --autocast --compile --batch-size", 2, 3, 4, 32),
    "gpt2len": ("train.py --model gpt2 --layers 3 --batch-size 2 --length", 128, 192, 256, 2048),
    "cupy": ("images.py --batch-size", 2, 3, 4, 32),
    "vit": ("train.py --model vit --autocast --batch-size", 2, 3, 4, 32),
    "resnet": ("train.py --model resnet --batch-size", 2, 3, 4, 32),
    "unet": ("train.py --model unet --length 256 --batch-size", 2, 3, 4, 32),
    "unetside": ("train.py --model unet --batch-size 2 --length", 64, 96, 128, 1024),
}
# Each model's options, and the layers to checkpoint.
LAYERS = {
    "llama": ("--words 4000 --batch-size 8 --length 512 --autocast", "model.layers.*"),
    "vit": ("--model vit --batch-size 32", "vit.layers.*"),
    "resnet": ("--model resnet --batch-size 32", "resnet.encoder.stages.*.layers.*"),
    "unet": ("--model unet --batch-size 8 --length 256", "down.*,up.*"),
    "gpt2": ("--model gpt2 --words 4000 --batch-size 2 --length 1024", "transformer.h.*.attn"),
    "mlp": ("--model mlp --layers 8 --batch-size 48", "blocks.[0-4]"),
    "llama32": ("--words 4000 --layers 8 --batch-size 6 --length 768", "model.layers.*.mlp"),
    "stages": ("--model resnet --batch-size 48", "resnet.encoder.stages.[01]"),
}


def record(folder: Path) -> None:
    def run(pair: tuple[str, str]) -> None:
        name, command = pair
        if not (folder / f"{name}.json").exists():
            peaks = peaks_of(command, folder / f"{name}.memviz")
            (folder / f"{name}.json").write_text(json.dumps(peaks))

    runs = {f"{job}_{n}": f"{words} {n}" for job, (words, *sizes) in SCALED.items() for n in sizes}
    for model, (options, layers) in LAYERS.items():
        runs[f"plain_{model}"] = f"train.py {options}"
        runs[f"checkpointed_{model}"] = f"train.py {options} --checkpoint {layers}"
    side_by_side(run, runs.items())


def main(folder: Path) -> None:
    def truth(name: str) -> tuple[int, int]:
        peaks = json.loads((folder / f"{name}.json").read_text())
        return peaks["requested_bytes"], peaks["reserved_bytes"]

    record(folder)
    print("job | sizes | real reserved, MiB | requested | reserved | range | a line | seconds")
    for job, (_, *small, large) in SCALED.items():
        began = time.perf_counter()
        (row,) = memviz.predict({n: folder / f"{job}_{n}.memviz" for n in small}, large).predictions
        seconds, (requested, reserved) = time.perf_counter() - began, truth(f"{job}_{large}")
        line = np.polyval(np.polyfit(small, [truth(f"{job}_{n}")[1] for n in small], 1), large)
        likely, low, high, straight = (
            f"{nbytes / reserved - 1:+.1%}"
            for nbytes in (row.peak_reserved_bytes, row.low_bytes, row.high_bytes, line)
        )
        print(
            f"{job} | {small} to {large} | {reserved / MiB:,.0f} | "
            f"{row.peak_requested_bytes / requested - 1:+.1%} | {likely} | {low} to {high} | "
            f"{straight} | {seconds:.2f}"
        )
    print("\nmodel | layers | reserved before, MiB | real after, MiB | requested | reserved")
    for model, (_, layers) in LAYERS.items():
        plan = (
            memviz.open(folder / f"plain_{model}.memviz").what_if(checkpoint=layers).checkpointing
        )
        requested, reserved = truth(f"checkpointed_{model}")
        print(
            f"{model} | {layers} | {plan.reserved_before_bytes / MiB:,.0f} | "
            f"{reserved / MiB:,.0f} | {plan.peak_requested_bytes / requested - 1:+.1%} | "
            f"{plan.peak_reserved_bytes / reserved - 1:+.1%}"
        )


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    main(folder)
