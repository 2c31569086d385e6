"""Asks for more than the whole device, and catches the error if its argument says so."""

import sys

import torch

kept = torch.empty(2**30, dtype=torch.uint8, device="cuda")
try:
    torch.empty(torch.cuda.mem_get_info()[1] - 2**29, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    if sys.argv[1] != "caught":
        raise
