"""Real PyTorch jobs, each beside a healthy twin, on a GPU or over the faked driver."""

import pytest

pytestmark = pytest.mark.slow

MODEL = """
    watch = memviz.watch("torch")
    import torch
    from torch import nn
    def cap(mib):
        torch.cuda.set_per_process_memory_fraction(mib * MiB / torch.cuda.mem_get_info()[1])
    def batch(rows=512):
        return torch.randn(rows, 1024, device="cuda")
    def found(run=None):
        return [f for f in (run or watch).summary().findings if f.pool == "pytorch"]
    def train(steps):
        for _ in range(steps):
            model(batch()).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    model = nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(1024, 1024), nn.GELU())]).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
"""


@pytest.fixture
def job(cuda):
    return lambda code, **environment: cuda(MODEL + code.replace("\n    ", "\n"), **environment)


def test_a_graph_is_blamed_only_where_one_is_kept(job):
    job("""
        def evaluate(keep, grad, hooked=()):
            global watch
            watch, kept = memviz.watch("torch"), []
            train(10)
            hooks = [m.register_forward_hook(lambda m, i, o: kept.append(o)) for m in hooked]
            with torch.set_grad_enabled(grad):
                for _ in range(40):
                    kept.append(keep(model(batch())))
            messages = [(f.kind, "graph" in f.message, "no_grad" in f.message) for f in found()]
            [hook.remove() for hook in hooks]
            return messages
        assert evaluate(torch.sum, True) == [("leak", True, True)]
        assert evaluate(lambda output: output, False) == [("leak", False, False)]
        assert evaluate(torch.Tensor.detach, True) == [("leak", False, False)]
        assert evaluate(len, False, hooked=model) == [("leak", False, False)]
        assert evaluate(len, True) == []
    """)


def test_a_loop_over_one_input_that_fills_the_pool_is_a_leak(job):
    job("""
        def fill(make, grad):
            global watch
            watch, kept = memviz.watch("torch"), []
            layers = make().cuda()
            x = batch()
            with torch.set_grad_enabled(grad), contextlib.suppress(torch.OutOfMemoryError):
                for _ in range(1000):
                    kept.append(layers(x))
            return found()[0].message
        import contextlib
        layer = lambda: (nn.Linear(1024, 1024), nn.ReLU())
        cap(400)
        message = fill(lambda: nn.Sequential(*layer()), False)
        assert "a leak" in message and "no_grad" not in message and "graph" not in message, message
        message = fill(lambda: nn.Sequential(*[m for _ in range(4) for m in layer()]), True)
        assert "a leak" in message and "autograd graph" in message, message
    """)


def test_a_watch_of_numpy_alone_passes_no_gate_on_a_gpu_job(job):
    job("""
        import numpy
        from memviz.analysis.gates import has_seen_work
        watch = memviz.watch("numpy")
        labels, inputs = numpy.arange(3), batch()
        assert not has_seen_work(watch.summary())
        images = numpy.ones(MiB)
        assert has_seen_work(watch.summary())
    """)


def test_the_time_until_full_follows_the_cap_and_is_when_the_job_dies(job):
    job("""
        def leak(steps):
            for step in range(steps):
                kept.append(batch())
                train(1)
                if len(kept) == 40:
                    told.append(found()[0].figures["steps_until_full"])
                    cap(1024)
                    told.append(found()[0].figures["steps_until_full"])
                    assert pool_of(watch).limit_bytes == 1024 * MiB
        kept, told = [], []
        cap(2048)
        assert fails(torch.OutOfMemoryError, leak, 1000)
        assert told[0] - told[1] == 512
        assert 0.9 < (len(kept) - 40) / told[1] <= 1.01, (told, len(kept))
        failure, leaking = found()
        assert "a leak at" in failure.message.partition("\\n")[0], failure.message
        assert (failure.cause, leaking.kind) == ("full", "leak")
        torch.cuda.set_per_process_memory_fraction(1.0)
        assert pool_of(watch).limit_bytes is None
    """)


def test_a_cap_from_before_the_watch_is_known_and_a_failure_invents_none(job):
    job(
        """
        watch.stop()
        cap(3000)
        assert pool_of(memviz.watch("torch")).limit_bytes == 3000 * MiB
        torch.cuda.set_per_process_memory_fraction(1.0)
        watch = memviz.watch("torch")
        assert fails(torch.OutOfMemoryError, empty, torch.cuda.mem_get_info()[0] + 30 * MiB)
        assert (pool_of(watch).limit_bytes, found()[0].capped) == (None, False)
        """,
        PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True",
    )


@pytest.mark.parametrize("foreach", [True, False])
def test_an_optimisers_temporaries_are_not_its_state_and_the_advice_works(job, foreach):
    job(f"""
        del model, optimizer
        cap(1200)
        model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(64)]).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), foreach={foreach})
        assert fails(torch.OutOfMemoryError, train, 3) == {foreach}, found()
        for failure in found():
            assert "optimiser state 512.0 MiB, parameters 256.0 MiB" in failure.message, failure
            assert "foreach=False" in failure.message
        assert len(found()) == {foreach}, found()
    """)


def test_one_deep_pass_that_fails_is_no_leak_and_weights_from_a_worker_are_parameters(job):
    job("""
        from concurrent.futures import ThreadPoolExecutor
        del model, optimizer
        cap(1024)
        with torch.device("meta"):
            layers = [m for _ in range(60) for m in (nn.Linear(1024, 1024), nn.GELU())]
        model = nn.Sequential(*layers)
        with ThreadPoolExecutor(2) as workers:
            for layer in model[::2]:
                layer.weight, layer.bias = nn.Parameter(workers.submit(batch, 1024).result()), None
        assert fails(torch.OutOfMemoryError, lambda: model(batch(2048)))
        (failure,) = found()
        assert "parameters 240.0 MiB" in failure.message, failure.message
        assert "the largest part is activations" in failure.message
    """)


def test_private_pools_are_named_and_not_called_fragmentation(job):
    job("""
        cap(2048)
        pools = []
        def fill(count):
            for _ in range(count):
                pools.append(torch.cuda.MemPool())
                with torch.cuda.use_mem_pool(pools[-1]):
                    empty(300 * MiB)
        fill(1)
        assert not found()
        fill(5)
        assert [f.kind for f in found()] == ["private_pools"]
        assert watch.what_if().advice is None
        assert fails(torch.OutOfMemoryError, empty, 600 * MiB)
        (failure,) = found()
        assert failure.cause == "full" and "private pools" in failure.message.partition("\\n")[0]
        os._exit(0)
    """)


def test_padding_is_advised_only_for_inputs_that_vary(job):
    job("""
        def advice(rows):
            global watch
            torch.cuda.empty_cache()
            watch = memviz.watch("torch")
            with torch.no_grad():
                for count in rows:
                    model(batch(count))
                for mib in range(100, 260, 20):
                    eval("\\n" * mib + "empty(mib * MiB)")  # each on a line of its own
            return [("pad" in f.message) for f in found() if f.kind == "fragmentation"]
        assert advice([4000] * 12) == [False], found()
        assert advice(range(4000, 16000, 1000)) == [True], found()
    """)
