"""Models of the usual kinds, with random weights. Each takes keywords and gives a `loss`."""

from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WORDS = 32000


class DoubleConv(nn.Sequential):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        for width in (before, after):
            self.extend([nn.Conv2d(width, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()])


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(DoubleConv(*pair) for pair in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in rising)
        self.up = nn.ModuleList(DoubleConv(*pair) for pair in rising)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> dict:
        x, skips = self.down[0](pixel_values), []
        for stage in self.down[1:]:
            skips.append(x)
            x = stage(nn.functional.max_pool2d(x, 2))
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], 1))
        return {"loss": (self.head(x).mean((1, 2, 3)) - labels).square().mean()}


class Mlp(nn.Module):
    def __init__(self, depth: int, width: int = 1024) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(depth)
        )

    def forward(self, x: torch.Tensor) -> dict:
        for block in self.blocks:
            x = x + block(x)
        return {"loss": x.square().mean()}


def build(name: str, layers: int = 6, words: int = WORDS, width: int = 1024) -> nn.Module:
    if name in ("unet", "mlp"):
        return UNet() if name == "unet" else Mlp(layers, width)
    import transformers as hf

    shape = {"num_hidden_layers": layers, "num_attention_heads": width // 64, "hidden_size": width}
    text = {**shape, "vocab_size": words, "use_cache": False}
    if name == "llama":
        inner = {"intermediate_size": width * 11 // 4, "num_key_value_heads": width // 256}
        return hf.LlamaForCausalLM(hf.LlamaConfig(**text, **inner))
    if name == "gpt2":
        config = hf.GPT2Config(**text, n_positions=4096, attn_implementation="eager")
        return hf.GPT2LMHeadModel(config)
    if name == "vit":
        return hf.ViTForImageClassification(hf.ViTConfig(**shape, num_labels=10))
    return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=10))


def batch(name: str, size: int, length: int, words: int = WORDS, width: int = 1024) -> dict:
    """`length` is a sequence's, or an image's side."""
    if name == "mlp":
        return {"x": torch.randn(size, length, width, device="cuda")}
    if name in ("llama", "gpt2"):
        tokens = torch.randint(words, (size, length), device="cuda")
        return {"input_ids": tokens, "labels": tokens}
    return {
        "pixel_values": torch.randn(size, 3, length, length, device="cuda"),
        "labels": torch.zeros(size, dtype=torch.long, device="cuda"),
    }


def checkpoint_layers(model: nn.Module, patterns: str) -> None:
    """They are separated by commas, and a `*` is one part of a path."""
    for pattern in filter(None, patterns.split(",")):
        for name, layer in model.named_modules():
            if fnmatchcase(name, pattern) and name.count(".") == pattern.count("."):
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
