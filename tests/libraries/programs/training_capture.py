"""A graph capture goes through scrapes, and summaries from another thread."""

import os

import memviz
from tests.support.live import FAKED, agree, scrape

watch = memviz.watch(detail="full")
server = watch.serve_metrics(port=0)
import torch
from concurrent.futures import ThreadPoolExecutor
from tests.support.transformer import Training

is_native = torch.cuda.get_allocator_backend() == "native"
training, side = Training(capturable=True), torch.cuda.Stream()
with torch.cuda.stream(side):
    for _ in range(3):
        training.step(64)
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with ThreadPoolExecutor() as elsewhere, torch.cuda.graph(graph):
    scrape(server)
    loss = training.step(64)
    metrics, own = scrape(server), scrape(server, pool="pytorch")
    elsewhere.submit(watch.summary).result()
    if is_native:
        assert own["allocations"] == agree(watch).allocations
    assert metrics["outside_bytes"] > 0
    loss = loss.detach().clone()
losses = []
for _ in range(5):
    graph.replay()
    losses.append(loss.item())
    assert not is_native or agree(watch).gaps == 0
assert FAKED or losses[-1] < losses[0]
if is_native:
    segments = torch.cuda.memory_snapshot()
    private = sum(s["total_size"] for s in segments if any(s["segment_pool_id"]))
    assert agree(watch).private_bytes == private > 0
    assert "fragmentation" not in [finding.kind for finding in watch.summary().findings]
os._exit(0)
