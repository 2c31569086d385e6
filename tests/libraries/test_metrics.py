"""The metrics of PyTorch's allocator, against its own counters."""

import pytest

from tests.support.runs import MEMVIZ, script
from tests.support.scraping import AWKWARD, at, finish, free_port, get, running, samples, values
from tests.support.tools import MiB, needs, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_its_cache_and_driver_calls_are_pytorchs_own(cuda, detail):
    cuda(f"""
        import torch
        from memviz.capture.budget import Budget
        Budget.allows = lambda self: True
        server, live = memviz.watch("torch", detail="{detail}").serve_metrics(port=0), []
        for seed in range(4):
            churn(100, live, seed)
            if seed == 2:
                torch.cuda.empty_cache()
            seen, stats = scrape(server, pool="pytorch"), torch.cuda.memory_stats()
            blocks = [b for segment in torch.cuda.memory_snapshot() for b in segment["blocks"]]
            free = [block["size"] for block in blocks if block["state"] == "inactive"]
            assert seen["stranded_bytes"] == stats["inactive_split_bytes.all.current"] > 0
            assert seen["largest_free_bytes"] == max(free)
            assert seen["recent_peak_in_use_bytes"] == stats["allocated_bytes.all.peak"]
            for call, name in (("reserve", "num_device_alloc"), ("release", "num_device_free")):
                assert scrape(server, pool="pytorch", call=call)["driver_calls"] == stats[name]
        assert stats["num_device_free"]
    """)


def test_whole_free_pages_of_an_expandable_segment_are_not_stranded(cuda):
    code = """
        import torch
        server = memviz.watch("torch", detail="counters").serve_metrics(port=0)
        first, middle, last = empty(10 * MiB), empty(200 * MiB), empty(10 * MiB)
        del middle
        seen = scrape(server, pool="pytorch")
        assert seen["cached_bytes"] == seen["largest_free_bytes"] == 200 * MiB
        torch.cuda.empty_cache()
        kept = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        assert seen["stranded_bytes"] == kept == 20 * MiB
    """
    cuda(code, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_a_spike_below_the_highest_peak_is_sampled_between_scrapes(cuda, detail):
    cuda(f"""
        import torch
        empty(512 * MiB)
        server = memviz.watch("torch", detail="{detail}").serve_metrics(port=0)
        spike = empty(64 * MiB)
        time.sleep(1)
        del spike
        for _ in range(2):
            seen = scrape(server, pool="pytorch")
            assert (seen["in_use_bytes"], seen["recent_peak_in_use_bytes"]) == (0, 64 * MiB)
    """)


def test_sites_are_kept_up_to_date_with_no_view_and_no_recording(cuda):
    cuda("""
        import torch
        from tests.support.tools import wait_for
        server = memviz.watch("torch").serve_metrics(port=0, sites=2)
        kept, line = torch.empty(MiB, device="cuda"), here()
        wait_for(lambda: scrape(server, site=line).get("site_in_use_bytes") == 4 * MiB)
    """)


TRAINING = """
    import json, pynvml, torch
    model = torch.nn.Linear(2048, 2048).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(20):
        model(torch.randn(512, 2048, device="cuda")).sum().backward()
        optimiser.step()
    pynvml.nvmlInit()
    uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0))
    cuda, peak = torch.cuda, torch.cuda.max_memory_allocated()
    print("true", uuid, cuda.memory_allocated(), cuda.memory_reserved(), peak)
    print("done", flush=True)
    input()
"""


@pytest.mark.gpu
def test_a_training_job_on_a_gpu_is_scraped(tmp_path):
    needs("torch")
    command = [*MEMVIZ, "run", "--metrics-port", port := free_port(), script(tmp_path, TRAINING)]
    with running(command, tmp_path, RANK=3, MEMVIZ_JOB_ID=AWKWARD) as job:
        wait_for(lambda: "done" in job.log.read_text(), 120)
        uuid, *true = job.log.read_text().partition("true ")[2].split()[:4]
        labels = {"UUID": uuid, "rank": "3", "job_id": AWKWARD, "device": "cuda:0"}
        seen = {
            s.name: s.value for s in samples(get(at(port))) if labels.items() <= s.labels.items()
        }
        names = ("in_use", "reserved", "recent_peak_in_use")
        assert [seen[f"memviz_{name}_bytes"] for name in names] == list(map(int, true))
        assert seen["memviz_outside_bytes"] > 100 * MiB
        free = seen["memviz_device_free_bytes"]
        assert seen["memviz_ceiling_bytes"] == free + seen["memviz_reserved_bytes"]
        assert values(at(port), "memviz_faults_total", "rank") == {"3": 0}
        finish(job)
