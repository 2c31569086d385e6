"""Small models of the usual shapes, and what PyTorch's own objects say that they hold."""

from collections import Counter

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(nn.functional.gelu(self.up(x) * 2 + 1))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.mlp = nn.LayerNorm(width), Mlp(width)
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x):
        return x + self.mlp(self.norm(x)) * self.scale


class Model(nn.Module):
    """`reentrant` is None unless its blocks are checkpointed."""

    def __init__(self, width=256, depth=3, words=1000, reentrant=None):
        super().__init__()
        self.embed, self.reentrant = nn.Embedding(words, width), reentrant
        self.layers = nn.ModuleList(Block(width) for _ in range(depth))
        self.head = nn.Linear(width, words)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.layers:
            if self.reentrant is None:
                x = block(x)
            else:
                x = checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


def tokens(count=2048):
    return torch.zeros(count, dtype=torch.long, device="cuda")


def held_by(model, optimizer=None):
    """Bytes before rounding, by the roles' names."""
    state = [t for own in optimizer.state.values() for t in own.values()] if optimizer else []
    tensors = {
        "parameter": list(model.parameters()),
        "buffer": list(model.buffers()),
        "gradient": [p.grad for p in model.parameters() if p.grad is not None],
        "optimizer_state": state,
    }
    local = {role: [getattr(t, "_local_tensor", t) for t in own] for role, own in tensors.items()}
    return {role: sum(t.nbytes for t in own if t.is_cuda) for role, own in local.items()}


def roles_of(moment):
    assert sum(role.bytes for role in moment.roles) == moment.in_use_bytes
    assert sum(layer.bytes for layer in moment.layers) == moment.in_use_bytes
    assert not moment.roles_are_estimates
    found = {role.name: role.requested_bytes for role in moment.roles}
    return {role: found.get(role, 0) for role in held_by(nn.Module())}


def blocks_by_layer(run, role):
    blocks = run.to_pandas("blocks")
    return Counter(blocks[blocks.role == role].groupby("layer").requested_bytes.sum().to_dict())
