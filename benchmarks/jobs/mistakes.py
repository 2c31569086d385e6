"""Ordinary mistakes that fill a GPU. `--fix` names a change that the job has a place for."""

import copy
import inspect
import tempfile

import torch
from torch import nn

import measured
import models

args = measured.options(__doc__, mistake="", fix="")


def classifier() -> tuple[nn.Module, torch.optim.Optimizer]:
    blocks = [nn.Sequential(nn.Linear(1024, 1024), nn.LayerNorm(1024), nn.GELU()) for _ in range(6)]
    model = nn.Sequential(nn.Linear(512, 1024), *blocks, nn.Linear(1024, 100)).cuda()
    return model, torch.optim.AdamW(model.parameters())


def inputs(rows: int = 512) -> torch.Tensor:
    return torch.randn(rows, 512, device="cuda")


def train(model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> None:
    for _ in range(steps):
        model(inputs()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def validation_with_grad(no_grad: bool = False, item: bool = False) -> None:
    model, optimizer = classifier()
    train(model, optimizer, 20)
    total = 0
    with torch.set_grad_enabled(not no_grad):
        for _ in range(100):
            loss = model(inputs()).square().mean()
            total += loss.item() if item else loss


def losses_with_graph(no_grad: bool = False, item: bool = False) -> None:
    model, optimizer = classifier()
    history = []
    for _ in range(100):
        train(model, optimizer, 2)
        with torch.set_grad_enabled(not no_grad):
            loss = model(inputs()).square().mean()
        history.append(loss.item() if item else loss)


def hook_keeps_outputs(cpu: bool = False) -> None:
    model, optimizer = classifier()
    seen = []
    model[3].register_forward_hook(lambda *call: seen.append(call[2].detach().to(where(cpu))))
    train(model, optimizer, 600)


def hooks_pile_up(cpu: bool = False) -> None:
    model, maps = classifier()[0], []
    for _ in range(40):
        model[2].register_forward_hook(lambda *call: maps.append(call[2].detach().clone()))
        model(inputs()).sum().backward()
        maps[:] = [each.to(where(cpu)) for each in maps]


def best_weights_kept(cpu: bool = False) -> None:
    model, optimizer = classifier()
    best = []
    for _ in range(50):
        train(model, optimizer, 3)
        weights = copy.deepcopy(model.state_dict())
        best.append({name: tensor.to(where(cpu)) for name, tensor in weights.items()})


def predictions_collected(cpu: bool = False) -> None:
    model, optimizer = classifier()
    train(model, optimizer, 10)
    head = nn.Linear(100, 8000).cuda()
    with torch.no_grad():
        torch.cat([head(model(inputs())).to(where(cpu)) for _ in range(80)])


def inference_with_grad(no_grad: bool = False) -> None:
    model = models.Mlp(12).cuda().eval()

    def predict() -> None:
        with torch.set_grad_enabled(not no_grad):
            model(torch.randn(8192, 1024, device="cuda"))

    predict()


def checkpoint_left_on_the_gpu(map_location: bool = False) -> None:
    model = models.Mlp(12).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with tempfile.TemporaryFile() as file:
        torch.save({"model": model.state_dict(), "ema": copy.deepcopy(model.state_dict())}, file)
        file.seek(0)
        saved = torch.load(file, map_location="cpu" if map_location else None)
    model.load_state_dict(saved["model"])
    for _ in range(4):
        model(torch.randn(256, 1024, device="cuda"))["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()


def foreach_adam(no_foreach: bool = False, fused: bool = False) -> None:
    model = nn.Sequential(*[nn.Linear(4096, 4096) for _ in range(16)]).cuda()
    options = {"fused": True} if fused else {"foreach": False} if no_foreach else {}
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(4):
        model(torch.randn(8, 4096, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def cuda_graphs(no_graphs: bool = False) -> None:
    model = models.Mlp(3).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    fast = torch.compile(model, mode=None if no_graphs else "reduce-overhead", dynamic=True)
    for step in range(120):
        torch.compiler.cudagraph_mark_step_begin()
        fast(torch.randn(2048 + 256 * (step // 4), 1024, device="cuda"))["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()


def stream_for_each_request(one_stream: bool = False) -> None:
    model, shared = classifier()[0], torch.cuda.Stream()
    for _ in range(64):
        with torch.cuda.stream(shared if one_stream else torch.cuda.Stream()), torch.no_grad():
            features = model(inputs(64))
            features @ features.T


def where(cpu: bool) -> str:
    return "cpu" if cpu else "cuda"


job = globals()[args.mistake]
if args.fix and args.fix not in inspect.signature(job).parameters:
    raise SystemExit(f"{args.mistake} has no place for {args.fix}")
measured.cap_pytorch(args.cap)
job(**{args.fix: True} if args.fix else {})
measured.print_pytorchs_peaks()
