"""Roles, layers and lines of a model of a usual kind, against what PyTorch's own objects say."""

import sys
import tempfile
from collections import Counter

import memviz
from tests.support.live import agree

watch = memviz.watch("pytorch")
import torch
from benchmarks.jobs import models
from tests.support.models import blocks_by_layer, held_by, roles_of

name, *ways = sys.argv[1:]
model = models.build(name, layers=3, words=4000).cuda()
if "lora" in ways:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
truths = {}


def batch():
    return models.batch(name, 4, 128, words=4000)


def mark(optimizer):
    truths[f"mark {len(truths)}"] = held_by(model, optimizer)
    watch.mark(next(reversed(truths)))


if name == "llama":
    import transformers

    class Marks(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, optimizer, **__):
            mark(optimizer)

        on_optimizer_step = on_step_end = on_pre_optimizer_step

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(4000, (32, 128))]
    with tempfile.TemporaryDirectory() as folder:
        options = {"max_steps": 3, "bf16": True, "report_to": "none", "save_strategy": "no"}
        options |= {"gradient_checkpointing": "checkpointed" in ways}
        options |= {"remove_unused_columns": False}
        arguments = transformers.TrainingArguments(folder, **options)
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Marks()])
        trainer.train()
else:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(**batch())["loss"].backward()
        mark(optimizer)
        optimizer.step()
        mark(optimizer)
        optimizer.zero_grad()
assert agree(watch).gaps == 0
for moment, truth in truths.items():
    assert roles_of(watch.breakdown(moment)) == truth, (moment, watch.breakdown(moment), truth)
peak = watch.breakdown("peak")
lineless = sum(site.bytes for site in peak.sites if site.name.startswith(("(", "<")))
print(f"{1 - lineless / peak.in_use_bytes:.2%} of the peak has a line")
assert lineless <= peak.in_use_bytes / 100, peak

inputs = batch()
output = model(**inputs)
found = blocks_by_layer(watch, "activation")
activations = next(r for r in watch.breakdown("end").roles if r.name == "activation")
print(f"{found.total() / activations.requested_bytes:.2%} of the activations have a layer")
assert found.total() >= 0.95 * activations.requested_bytes
del output
watch.stop()
if "checkpointed" in ways:
    sys.exit()  # a checkpoint's own hooks hide what is saved within it

ends = ("layers", "stages", "down", "up")
blocks = [n for n, _ in model.named_modules() if n.rpartition(".")[0].endswith(ends)]
blocks = [n for n in blocks if not n.startswith(tuple(f"{other}." for other in blocks))]
made_in, saved, inside = {}, {}, [None]


class Makers(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        given = addresses((args, kwargs))
        made_in.update(dict.fromkeys(addresses(result) - given, inside[-1]))
        return result


def addresses(values):
    tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(values))
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.is_cuda}


def pack(tensor):
    saved.update(dict.fromkeys(addresses(tensor), tensor.untyped_storage().nbytes()))
    return tensor.detach()


for block in blocks:
    model.get_submodule(block).register_forward_pre_hook(lambda *_, n=block: inside.append(n))
    model.get_submodule(block).register_forward_hook(lambda *_: inside.append(None))
with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor), Makers():
    output = model(**inputs)
truth = Counter()
for address, nbytes in saved.items():
    truth[made_in.get(address)] += nbytes
assert len(blocks) >= 3
for block in blocks:
    ours = sum(n for layer, n in found.items() if f"{layer}.".startswith(f"{block}."))
    print(f"{block}: {ours / truth[block] - 1:+.2%}")
    assert abs(ours / truth[block] - 1) < 0.02, (block, ours, truth[block])
