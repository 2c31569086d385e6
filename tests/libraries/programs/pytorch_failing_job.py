"""A job that catches a failure and goes on. Given `kill`, it ends by SIGKILL."""

import os
import sys
import time
import torch

kept = [torch.empty(2**20, device="cuda") for _ in range(8)]
try:
    torch.empty(2**40, device="cuda")
except torch.cuda.OutOfMemoryError:
    for _ in range(150):
        for _ in range(1000):
            torch.empty(100, device="cuda")
more = torch.empty(2**20, device="cuda")
assert "torch._inductor" not in sys.modules  # a snapshot must not import it under the script
if "kill" in sys.argv:
    time.sleep(1.5)
    os.kill(os.getpid(), 9)
