"""A transformer trained on a GPU, with sequences of varying length."""

import pytest

from tests.support.tools import run_job

pytestmark = pytest.mark.gpu

TRAIN = """
    watch = memviz.watch(detail="full")
    server = watch.serve_metrics(port=0)
    import torch
    from tests.support.transformer import Training
    training, chance = Training(compiled="compiled" in sys.argv), random.Random(0)
    for step in range(40):
        training.step(chance.randrange(16, 512))
        metrics, true = scrape(server, pool="pytorch"), stats_as_ours()
        for name in ("requested_bytes", "in_use_bytes", "reserved_bytes", "allocations", "misses"):
            assert metrics[name] == true[name], (step, name)
        pool = agree(watch, but=("peak",) if "compiled" in sys.argv else ())
        assert pool.peak_in_use_bytes >= true["peak_in_use_bytes"]
    assert (pool.gaps, pool.unattributed_bytes, pool.lower_bounds) == (0, 0, ())
    gradients = sum(weights.grad.nbytes for weights in training.model.parameters())
    sites = sites_of(watch)
    assert sites["(backward pass)"].in_use_bytes >= gradients, sites
    assert "(no stack)" not in sites and "(unattributed)" not in sites
    assert (watch.to_pandas().name == "optimizer step").sum() == 40
"""


@pytest.mark.parametrize("settings", ["", "expandable_segments:True", "roundup_power2_divisions:4"])
def test_the_figures_equal_pytorchs_at_every_step(settings):
    run_job(TRAIN, PYTORCH_CUDA_ALLOC_CONF=settings)


def test_they_do_under_torch_compile():
    assert "memviz" not in run_job(TRAIN, "compiled").stderr


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_a_graph_capture_goes_through_scrapes_and_summaries_from_another_thread(backend):
    run_job(
        """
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
        """,
        PYTORCH_CUDA_ALLOC_CONF=f"backend:{backend}",
    )


def test_compiled_graphs_that_restore_their_pool_still_agree():
    run_job("""
        watch = memviz.watch()
        import torch
        from tests.support.torch_job import graphs
        kept = graphs()
        assert agree(watch).unattributed_bytes == 0
    """)


def test_the_async_backend_gives_its_counters():
    run_job(
        """
        watch = memviz.watch()
        import torch
        from tests.support.transformer import Training
        training = Training()
        for length in (64, 256, 32):
            training.step(length)
            torch.cuda.synchronize()
            pool, true = pool_of(watch), stats_as_ours()
            for name in ("in_use_bytes", "reserved_bytes", "peak_in_use_bytes"):
                assert getattr(pool, name) == true[name] > 0
        assert pool.allocations is pool.requested_bytes is None
        assert device_of(watch).outside_bytes == nvml_says() - pool.reserved_bytes

        import cupy
        cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
        array = cupy.empty(64 * MiB, "uint8")
        assert pool_of(watch, "cupy-async").in_use_bytes == 64 * MiB
        assert device_of(watch).reserved_bytes == torch.cuda.memory_reserved()
        """,
        PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync",
    )
