"""A model under Lightning's Trainer. With `--finder`, it prints the largest batch that fits."""

import tempfile

import lightning
import torch

import measured
import models

args = measured.options(__doc__, model="vit", batch_size=4, length=224, steps=4, finder="")


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net, self.batch_size = models.build(args.model), args.batch_size

    def train_dataloader(self) -> torch.utils.data.DataLoader:
        return torch.utils.data.DataLoader(range(10**6), self.batch_size)

    def training_step(self, rows: torch.Tensor) -> torch.Tensor:
        return self.net(**models.batch(args.model, len(rows), args.length))["loss"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-5)


def largest_by_memviz(module: Module) -> int:
    import memviz

    optimizer = module.configure_optimizers()

    def step(size: int) -> None:
        module.training_step(torch.arange(size)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return memviz.fit(step)


measured.cap_pytorch(args.cap)
with tempfile.TemporaryDirectory() as folder:
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(devices=1, max_steps=args.steps, default_root_dir=folder, **quiet)
    if args.finder == "lightning":
        print(lightning.pytorch.tuner.Tuner(trainer).scale_batch_size(Module(), mode="binsearch"))
    elif args.finder == "memviz":
        print(largest_by_memviz(Module().cuda()))
    else:
        trainer.fit(Module())
        measured.print_pytorchs_peaks()
