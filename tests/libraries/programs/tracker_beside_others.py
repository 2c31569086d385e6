"""Threads, a DataLoader's workers, the profiler and PyTorch's own recorder, beside the tracker.

Prints what those saw. Given `watched`, there is a watch.
"""

import sys
import threading

import memviz
from tests.support.live import agree, sites_of

import torch
from tests.support.models import Model, tokens

watch = memviz.watch("pytorch") if "watched" in sys.argv else None
model = Model(width=32).cuda()
torch.cuda.memory._record_memory_history(stacks="python")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    for batch in torch.utils.data.DataLoader(range(64), 16, num_workers=2):
        model(batch.cuda()).sum().backward()
print([entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]])
print(sorted((e.name, e.sequence_nr) for e in profile.events() if "Backward" in e.name))


def work(number):
    """Its code and its modules die before anything has looked at them."""
    for turn in range(150):
        source = "\n" * turn + "torch.nn.Tanh()(torch.ones(9, device='cuda'))"
        exec(compile(source, f"job{number}.py", "exec"))
        if turn % 15 == 0:
            Model(width=8, depth=1).cuda()(tokens(4)).sum().backward()


threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
for thread in threads:
    thread.start()
while watch and any(thread.is_alive() for thread in threads):
    watch.breakdown("end")
for thread in threads:
    thread.join()
if watch:
    assert agree(watch).gaps == 0 and sites_of(watch)
    sites = watch.to_pandas("sites").query("site.str.startswith('job')")
    lines = {f"job{number}.py:{turn + 1}": 2 for number in range(3) for turn in range(150)}
    assert dict(zip(sites.site, sites.allocations, strict=True)) == lines
