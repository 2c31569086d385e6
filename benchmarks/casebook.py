"""Jobs that run out of memory on a GPU. Each is run again with the first advice that it gets.

    python benchmarks/casebook.py FOLDER [CASE]...

A command or code in the advice is run as it is written. Advice in words is looked up in `CHANGES`.
Where `memviz fit` gives a size, the job is also run at one that is 10% larger.
"""

import json
import math
import re
import shlex
import sys
from pathlib import Path

from running import peaks_of, python, side_by_side

import memviz

LORA = "finetune.py --lora --half"
CHECKPOINTED = """--arguments '{"gradient_checkpointing": true}'"""
MISTAKES = {
    "cuda_graphs": 4,
    "validation_with_grad": 2,
    "losses_with_graph": 2,
    "hook_keeps_outputs": 1,
    "hooks_pile_up": 1,
    "best_weights_kept": 1,
    "predictions_collected": 2,
    "inference_with_grad": 2,
    "checkpoint_left_on_the_gpu": 2,
    "foreach_adam": 4.6,
    "stream_for_each_request": 0.75,
}
CASES = {
    "kv_cache": "generate.py --batch-size 256 --tokens 400 --cap 2",
    "batch_too_big": "finetune.py --batch-size 8 --cap 4",
    "lora_device_map": f"{LORA} --pretrained --batch-size 16 --cap 4",
    "large_vocabulary": f"{LORA} --words 128256 --batch-size 4 --length 1024 --layers 4 "
    f"{CHECKPOINTED} --cap 4",
    "resnet_batch": "train.py --model resnet --batch-size 96 --cap 4",
    "lightning_batch": "lit.py --batch-size 128 --cap 4",
    "cupy_stack": "images.py --batch-size 128 --cap 2",
    "lora_fragmented": f"{LORA} --pretrained {CHECKPOINTED} --cap 4",
    "optimizer_too_big": "finetune.py --batch-size 1 --layers 22 --length 128 --cap 4",
    "evaluation_logits": "finetune.py --batch-size 2 --layers 4 --evaluate 64 --cap 4",
    "unet_one_image": "train.py --model unet --batch-size 1 --length 1536 --cap 4",
    "long_sequence": "train.py --model gpt2 --batch-size 1 --length 2048 --layers 8 --words 4000 "
    "--cap 4",
    "plain_adam_too_big": "train.py --model mlp --batch-size 1 --length 64 --layers 36 --cap 4",
    "varying_lengths": "train.py --batch-size 8 --length 512 --varying --steps 30 --cap 5",
    **{name: f"mistakes.py --mistake {name} --cap {cap}" for name, cap in MISTAKES.items()},
}
# What the advice says, and the options that do that. Whichever it says first is done.
CHANGES = {
    r"try a batch of (\d+)": r"--batch-size \1",
    r'optim="(\w+)"': r"""--arguments '{"optim": "\1"}'""",
    r"eval_accumulation_steps=(\d+)": r"""--arguments '{"eval_accumulation_steps": \1}'""",
    r"gradient_checkpointing=True": CHECKPOINTED,
    r"torch\.optim\.(\w+)": r"--optimizer \1",
    r"memviz\.ArenaPool\(.*\)\.install\(\)": r"--paste 'import memviz; \g<0>'",
    r"torch\.no_grad": "--fix no_grad",
    r"loss\.item": "--fix item",
    r"\.cpu\(\)": "--fix cpu",
    r"map_location": "--fix map_location",
    r"foreach=False": "--fix no_foreach",
    r'without mode="reduce-overhead"': "--fix no_graphs",
    r"a few streams": "--fix one_stream",
}


def follow(command: str, recording: Path) -> tuple[str, bool, str]:
    """What was done, whether the job then finished, and anything more to tell."""
    lines = memviz.open(recording).summary().findings[0].message.split("\n")
    place = next(n for n, line in enumerate(lines) if line.startswith("Fix:"))
    fix, code = lines[place], "".join(lines[place + 1 : place + 2]).strip()
    if code.startswith("memviz fit"):
        result = python(["-m", "memviz", "fit", "--json", *shlex.split(code)[2:]])
        if result.returncode:
            return "`memviz fit`", False, result.stderr[-500:]
        found = json.loads(result.stdout)
        size, tried = found["largest_size"], [run["size"] for run in found["runs"]]
        larger = max(math.ceil(size * 1.1), size + 1)
        runs = side_by_side(lambda n: peaks_of(f"{command} --batch-size {n}"), (size, larger))
        more = f"it tried {tried}, and {larger} {'fits too' if runs[1] else 'fails'}"
        return f"`memviz fit`, which gave {size}", bool(runs[0]), more
    if code.startswith("memviz whatif"):
        pasted = "\n".join(memviz.open(recording).what_if(checkpoint=True).checkpointing.lines)
        return "checkpointing", bool(peaks_of(f"{command} --paste {shlex.quote(pasted)}")), ""
    if setting := re.search(r"(PYTORCH_CUDA_ALLOC_CONF)=([\w:,]+)", fix):
        return f"`{setting[2]}`", bool(peaks_of(command, **{setting[1]: setting[2]})), ""
    said = [found for pattern in CHANGES if (found := re.search(pattern, fix))]
    if (first := min(said, key=re.Match.start, default=None)) is None:
        return "nothing", False, fix
    return (
        f"`{first[0]}`",
        bool(peaks_of(f"{command} {first.expand(CHANGES[first.re.pattern])}")),
        "",
    )


def main(folder: Path, names: list[str]) -> None:
    def try_case(name: str) -> bool | None:
        if peaks_of(CASES[name], recording := folder / f"{name}.memviz"):
            print(f"{name} | it did not fail", flush=True)
            return None
        try:
            done, has_finished, more = follow(CASES[name], recording)
        except RuntimeError as error:
            done, has_finished, more = "its first advice", False, str(error)
        print(f"{name} | {done} | {'finishes' if has_finished else 'FAILS'} | {more}", flush=True)
        return has_finished

    outcomes = [each for each in side_by_side(try_case, names or CASES) if each is not None]
    print(f"{sum(outcomes)} of {len(outcomes)} finish.")


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    main(folder, sys.argv[2:])
