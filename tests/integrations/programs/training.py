"""Trains under a framework with its callback, and prints what PyTorch's own counters said."""

import json
import sys

from tests.support.live import MiB

import torch
from tests.support.models import Model, held_by, tokens

framework, folder, *ways = sys.argv[1:]
STEPS, truths = 6, {}


class Net(Model):
    def forward(self, rows, labels=None):
        is_too_large = "fails" in ways and not self.training
        count = 2**20 if is_too_large else 256 * (3, 9, 1, 5, 8, 2)[len(truths) % STEPS]
        return {"loss": super().forward(tokens(count)).square().mean()}


def note(step, optimizer):
    truths[step] = {
        "in_use": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "step_peak": torch.cuda.max_memory_allocated(),
        "role/optimizer_state": held_by(net, optimizer)["optimizer_state"],
    }


torch.cuda.set_per_process_memory_fraction(1000 * MiB / torch.cuda.mem_get_info()[1])
net, rows = Net(), [{"rows": torch.zeros(1), "labels": 0}] * 8
if framework == "transformers":
    import transformers
    from memviz.integrations.transformers import MemvizCallback

    class Truth(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            torch.cuda.reset_peak_memory_stats()

        def on_step_end(self, args, state, control, optimizer, **_):
            note(state.global_step, optimizer)

    loggers = [way for way in ways if way != "fails"]
    options = {"max_steps": STEPS, "logging_steps": 2, "per_device_train_batch_size": 1}
    options |= {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 4, "report_to": loggers}
    arguments = transformers.TrainingArguments(folder, **options)
    trainer = transformers.Trainer(
        net,
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        callbacks=[Truth(), callback := MemvizCallback()],
    )
    train = trainer.train
else:
    import lightning
    from lightning.pytorch import loggers
    from memviz.integrations.lightning import MemvizCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    class Truth(lightning.Callback):
        def on_train_batch_start(self, *_):
            torch.cuda.reset_peak_memory_stats()

        def on_train_batch_end(self, trainer, *_):
            note(trainer.global_step - 1, trainer.optimizers[0])

    makers = {
        "tensorboard": lambda: loggers.TensorBoardLogger(folder, "", ""),
        "wandb": lambda: loggers.WandbLogger(save_dir=folder),
        "mlflow": lambda: loggers.MLFlowLogger(tracking_uri=f"sqlite:///{folder}/mlflow.db"),
    }
    trainer = lightning.Trainer(
        devices=1,
        max_steps=STEPS,
        log_every_n_steps=2,
        val_check_interval=3,
        num_sanity_val_steps=0,
        default_root_dir=folder,
        logger=[makers[way]() for way in ways if way in makers],
        callbacks=[Truth(), callback := MemvizCallback()],
    )

    def train():
        trainer.fit(Module(), *[torch.utils.data.DataLoader(rows)] * 2)


try:
    train()
except torch.cuda.OutOfMemoryError:
    assert "fails" in ways
marks = [mark.name for mark in callback.watch.data.read().marks]
print(json.dumps({"truths": truths, "marks": marks}))
