"""The user's own recorder keeps working under a watch. Takes `full`, or `untracked`."""

import sys

import memviz
from tests.support.live import agree, churn, empty, fails, here, pool_of, sites_of, strip_symbols

if sys.argv[1] == "untracked":
    strip_symbols()
watch = memviz.watch()
import torch

memory = torch.cuda.memory


def theirs():
    trace = memory._snapshot()["device_traces"][0]
    return [entry["size"] for entry in trace if entry["action"] == "alloc"]


ours = empty(111)
memory._record_memory_history(stacks="python")
for size in (1000, 2000, 2000, 2000):
    empty(size)
    agree(watch)
assert theirs() == [1000, 2000, 2000, 2000]
memory._record_memory_history(None)
later, line = torch.empty(1000, device="cuda"), here()
assert agree(watch).gaps == 0 and line in sites_of(watch)
assert fails(Exception, memory._record_memory_history, "nonsense")
memory._record_memory_history(stacks="python", max_entries=30)
churn(5, live := [])
assert agree(watch).gaps == 0
churn(100, live)
assert agree(watch).gaps == 0
watch.stop()
second = memviz.watch()
empty(777)
assert pool_of(second).allocations == 1
second.stop()
assert theirs()[-1] == 777 and len(theirs()) > 1
