"""Trains, and writes a file in each way that a script has of saving as it ends."""

import atexit
import signal
import subprocess
import sys
from pathlib import Path

import torch

from tests.support.models import Model, tokens

size, steps = map(int, sys.argv[1:3])
atexit.register(Path("saved at exit").touch)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: Path("saved at a signal").touch())
helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
Path(f"helper.{helper.pid}").touch()
if sys.argv[3:]:
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(int(sys.argv[3]) * 2**20 / total)
model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters())
try:
    for _ in range(steps):
        # No small run shows this, so the first size that is predicted fails.
        surprise = torch.empty(150 * 2**20 * (size > 8), dtype=torch.uint8, device="cuda")
        model(tokens(512 * size)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
finally:
    Path("saved in finally").touch()
