"""The first rank logs the second's peak, and does not wait for one that has told none."""

import os
import sys

import torch
import torch.distributed as distributed
from memviz.integrations.monitor import Monitor

rank, KEY = int(os.environ["RANK"]), "memviz/{}/peak_in_use_bytes"
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
(monitor := Monitor()).start()
torch.empty((rank + 1) * 2**20, dtype=torch.uint8, device="cuda")
if rank == 0:
    assert KEY.format("rank_1") not in monitor.scalars()
distributed.barrier()
if rank == 1:
    assert KEY.format("rank_0") not in monitor.scalars()
distributed.barrier()
if rank == 0:
    peaks = [monitor.scalars()[KEY.format(name)] for name in ("rank_0", "rank_1", "highest_rank")]
    assert peaks == [2**20, 2**21, 2**21]
distributed.barrier()
distributed.destroy_process_group()
