"""The metrics of PyTorch's allocator, against its own counters."""

from pathlib import Path

import pytest

from tests.support.runs import MEMVIZ, script
from tests.support.scraping import AWKWARD, at, finish, free_port, get, running, samples, values
from tests.support.tools import MiB, needs, wait_for

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_its_cache_and_driver_calls_are_pytorchs_own(cuda, detail):
    cuda(PROGRAMS / "metrics_cache.py", detail)


def test_whole_free_pages_of_an_expandable_segment_are_not_stranded(cuda):
    cuda(PROGRAMS / "metrics_free_pages.py", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


@pytest.mark.parametrize("detail", ["full", "counters"])
def test_a_spike_below_the_highest_peak_is_sampled_between_scrapes(cuda, detail):
    cuda(PROGRAMS / "metrics_spike.py", detail)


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
