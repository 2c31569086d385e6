"""The model that the training programs share. It imports PyTorch, so begin the watch first."""

import torch
from torch import nn

from tests.support.live import MiB


def cap(mib):
    torch.cuda.set_per_process_memory_fraction(mib * MiB / torch.cuda.mem_get_info()[1])


def batch(rows=512):
    return torch.randn(rows, 1024, device="cuda")


def found(watch):
    return [f for f in watch.summary().findings if f.pool == "pytorch"]


def train(model, optimizer, steps):
    for _ in range(steps):
        model(batch()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def build():
    model = nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
    return model, torch.optim.AdamW(model.parameters())
