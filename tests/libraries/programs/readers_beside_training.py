"""Other threads read a watch without pause while gradients come and go. Reading `.grad` there
can crash the process, so each read of it must be on the thread that trains."""

import sys
import threading
import time

import memviz
from memviz.libraries.pytorch import census
from tests.support.live import agree, scrape

import torch
from tests.support.models import Model, held_by, roles_of, tokens

begin, readers = census.Census.__init__, set()


def noting(self, torch, *, with_gradients):
    readers.update([threading.get_ident()] * with_gradients)
    begin(self, torch, with_gradients=with_gradients)


def train():
    loss_of(tokens(8)).backward()
    end = time.monotonic() + 3
    while time.monotonic() < end:
        optimizer.zero_grad()
        loss_of(tokens(8)).backward()
        has_begun.set()
        optimizer.step()


census.Census.__init__ = noting
watch, has_begun = memviz.watch("pytorch"), threading.Event()
server, model = watch.serve_metrics(port=0), Model(width=8).cuda()
optimizer = torch.optim.AdamW(model.parameters())
loss_of = lambda batch: model(batch).sum()  # noqa: E731
if "compiled" in sys.argv:
    loss_of = torch.compile(loss_of, backend="aot_eager")
(trainer := threading.Thread(target=train)).start()
has_begun.wait()
while trainer.is_alive():
    watch.data.read("stacks")
    scrape(server)
    assert readers <= {trainer.ident} or not trainer.is_alive()
assert trainer.ident in readers and agree(watch).gaps == 0
assert roles_of(watch.breakdown("end")) == held_by(model, optimizer)
