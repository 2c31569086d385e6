"""Layers have their paths in the user's own model, whatever wraps it. Takes the cases' names."""

import copy
import gc
import signal
import sys
import threading
import time
import weakref
from unittest import mock

import memviz
from memviz.libraries.pytorch.census import Census
from tests.support.live import FAKED, fails

import torch
from tests.support.models import Model, blocks_by_layer, held_by, roles_of, tokens
from torch import nn


def assert_has_its_layers(watch, model, call, role="activation"):
    output = call(tokens())
    layers = blocks_by_layer(watch, role)
    assert {"embed", "layers.0.mlp", "layers.2.mlp"} <= set(layers), layers
    assert set(layers) <= {name or "Model" for name, _ in model.named_modules()}, layers
    output.sum().backward()
    assert roles_of(watch.breakdown("end", device="cuda:0")) == held_by(model)


def sequential_and_shared(watch):
    shared = nn.Linear(64, 64)
    model = nn.Sequential(shared, nn.Tanh(), nn.Sequential(shared, nn.Tanh())).cuda()
    output = model(torch.ones(128, 64, device="cuda"))
    assert blocks_by_layer(watch, "activation") == {"1": output.nbytes, "2.1": output.nbytes}
    assert blocks_by_layer(watch, "parameter") == {"0": 64 * 65 * 4}
    assert {(row.name, row.class_name) for row in watch.breakdown().layers} > {("1", "Tanh")}


def several_models(watch):
    on_the_host = nn.Sequential(nn.Linear(2, 2))
    on_the_host.cuda().cpu()
    first, second = (nn.Sequential(nn.Linear(64, n), nn.Tanh()).cuda() for n in (64, 128))
    third = Model(depth=1).cuda()
    kept = second(first(torch.ones(8, 64, device="cuda"))), third(tokens())
    loss = nn.MSELoss()(kept[0], kept[0].detach())
    layers = blocks_by_layer(watch, "parameter")
    assert (layers["0"], layers["Sequential#2.0"]) == (64 * 65 * 4, 128 * 65 * 4), layers
    assert "layers.0.mlp.up" in layers and "MSELoss" in blocks_by_layer(watch, "activation")
    del first, kept, loss
    assert blocks_by_layer(watch, "parameter")["0"] == 128 * 65 * 4


def made_in_a_call(watch):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(8, 8)

        def forward(self, x):
            return nn.Tanh()(self.inner(x))

    model = nn.Sequential(Outer()).cuda()
    outputs = [model(torch.ones(16, 8, device="cuda")) for _ in range(50)]
    assert blocks_by_layer(watch, "activation") == {"0": sum(each.nbytes for each in outputs)}


def none_is_kept_alive(watch):
    gc.disable()
    model = Model().cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(tokens()).sum().backward()
    optimizer.step()
    watch.summary()
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    weights = weakref.ref(model.head.weight)
    del model, optimizer
    assert weights() is None
    gc.enable()
    assert "head" in [layer.name for layer in watch.breakdown("peak").layers]


def in_a_thread(watch):
    def work():
        model = Model().cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for count in (512, 512, 4096):
            model(tokens(count)).sum().backward()
            optimizer.step()
        truth.update(held_by(model, optimizer))

    truth, thread = {}, threading.Thread(target=work)
    thread.start()
    thread.join()
    peak = watch.breakdown("peak")
    assert roles_of(peak) == truth
    outside = sum(row.bytes for row in peak.layers if row.name is None)
    assert outside - sum(r.bytes for r in peak.roles if r.name == "workspace") < 2**24


def outliving_its_parent(watch):
    whole = nn.Sequential(Model(), nn.Linear(1000, 8)).cuda()
    whole(tokens())
    model = whole[0]
    del whole
    assert_has_its_layers(watch, model, model)


def never_called(watch):
    model, batch = Model().cuda(), tokens(2**14)
    output, average = model(batch), copy.deepcopy(model)
    assert roles_of(watch.breakdown("end"))["parameter"] == 2 * held_by(average)["parameter"]
    assert blocks_by_layer(watch, "activation")["head"] == output.nbytes


def input_after_a_copy(watch):
    model = nn.Sequential(nn.Linear(64, 64)).cuda()
    for _ in range(2):
        batch = torch.ones(999, 64).cuda()
        (loss := model(batch).sum()).backward()
        loss.cpu()
    blocks = watch.to_pandas("blocks").set_index("address")
    assert (blocks.role[batch.data_ptr()], blocks.role[loss.data_ptr()]) == ("other", "activation")


def interrupted(watch):
    """The signal comes in the middle of the census that a new model gets."""

    def time_out(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, time_out)
    with mock.patch.object(
        Census, "add_modules", side_effect=lambda _: signal.raise_signal(signal.SIGALRM)
    ):
        assert fails(TimeoutError, lambda: Model().cuda()(tokens()))
    gc.collect()
    model = Model().cuda()
    assert_has_its_layers(watch, model, model)


def steady(watch):
    model, steps = Model(width=8).cuda(), []
    optimizer = torch.optim.AdamW(model.parameters())
    original = Census.add_optimizer
    with mock.patch.object(Census, "add_optimizer", lambda *a: steps.append(step) or original(*a)):
        for step in range(150):  # noqa: B007
            optimizer.zero_grad()
            model(tokens(8)).sum().backward()
            optimizer.step()
            time.sleep(0.02)
    assert 0 < max(steps) < 5, steps


def compiled(watch):
    model = Model().cuda()
    model.layers[1] = torch.compile(model.layers[1], backend="aot_eager", fullgraph=True)
    model.layers[2].compile(backend="aot_eager", fullgraph=True)
    for _ in range(2):
        output = model(tokens())
        layers = blocks_by_layer(watch, "activation")
        output.sum().backward()
    assert {name for name in layers if name.startswith(("layers.1", "layers.2"))} == {
        "layers.1",
        "layers.2",
    }, layers
    assert "layers.1.mlp.up" in blocks_by_layer(watch, "parameter")
    assert roles_of(watch.breakdown("end")) == held_by(model)
    assert not torch._dynamo.utils.counters["graph_break"]
    assert not [site for site in watch.summary().sites if site.site.startswith("<")]


def data_parallel(watch):
    model = Model().cuda()
    parallel = nn.DataParallel(model, device_ids=[0, torch.cuda.device_count() - 1])
    for _ in range(2):
        assert_has_its_layers(watch, model, parallel)


def distributed(watch):
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.distributed._composable.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    model = Model().cuda()
    parallel = nn.parallel.DistributedDataParallel(model, init_sync=False)
    parallel.register_comm_hook(None, noop_hook)
    for _ in range(1 if FAKED else 3):  # it then rebuilds its buckets from what a GPU gives back
        assert_has_its_layers(watch, model, parallel)
    del model, parallel
    gc.collect()
    model = Model().cuda()
    for module in (*model.layers, model):
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        output = model(tokens())
        assert "layers.1.mlp" in blocks_by_layer(watch, "activation")
        output.sum().backward()
        optimizer.step()
    assert roles_of(watch.breakdown("end")) == held_by(model, optimizer), watch.breakdown("end")


torch.optim.SGD([torch.zeros(1)])  # the first leaves a cycle that holds its caller's frame
for name in sys.argv[1:]:
    with memviz.watch("pytorch") as watch:
        globals()[name](watch)
    gc.collect()
