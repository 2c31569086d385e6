"""A graph capture goes through scrapes, and summaries from another thread."""

import os

import memviz
from tests.support.live import agree, scrape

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
    metrics = scrape(server)
    elsewhere.submit(watch.summary).result()
    if is_native:
        assert metrics["allocations"] == agree(watch).allocations
    assert metrics["outside_bytes"] > 0
    loss = loss.detach().clone()
losses = []
for _ in range(5):
    graph.replay()
    losses.append(loss.item())
    assert not is_native or agree(watch).gaps == 0
assert losses[-1] < losses[0]
os._exit(0)
