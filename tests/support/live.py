"""For tests that run in a process of their own. Importing it imports no GPU library."""

import os
import random
import sys
import urllib.request
import warnings

from prometheus_client.parser import text_string_to_metric_families

KiB, MiB, GiB = 2**10, 2**20, 2**30
FAKED = "FAKED_DRIVER" in os.environ


def here(offset=0):
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


def pool_of(run, name="pytorch", device="cuda:0"):
    (pool,) = (p for p in run.summary().pools if (p.name, p.device) == (name, device))
    return pool


def device_of(run, device="cuda:0"):
    (found,) = (d for d in run.summary().devices if d.device == device)
    return found


def frame_of(run):
    """The dashboard's parts, as its thread would make them next."""
    dashboard = run._live_view().dashboard
    run.data.revision()
    dashboard.update()
    return dashboard.parts


def sites_of(run, name="pytorch"):
    return {site.site: site for site in run.summary().sites if site.pool == name}


def scrape(server, **labels):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.url, timeout=20) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    found = {}
    for sample in (sample for family in families for sample in family.samples):
        if labels.items() <= sample.labels.items():
            name = sample.name.removeprefix("memviz_").removesuffix("_total")
            found[name] = found.get(name, 0) + sample.value
    return found


def fails(error, call, *args):
    try:
        call(*args)
    except error:
        return True
    return False


def empty(nbytes, device="cuda"):
    torch = sys.modules["torch"]
    return torch.empty(nbytes, dtype=torch.uint8, device=device)


def churn(steps, live, seed=0, most=24):
    chance = random.Random(seed)
    for _ in range(steps):
        live.append(empty(int(2 ** chance.uniform(3, most))))
        if len(live) > 40:
            del live[chance.randrange(len(live))]


def stats_as_ours(index=0):
    stats = sys.modules["torch"].cuda.memory_stats(index)
    levels = {"requested": "requested", "in_use": "allocated", "reserved": "reserved"}
    return {
        **{f"{ours}_bytes": stats[f"{its}_bytes.all.current"] for ours, its in levels.items()},
        **{f"peak_{ours}_bytes": stats[f"{its}_bytes.all.peak"] for ours, its in levels.items()},
        "allocations": stats["allocation.all.allocated"],
        "frees": stats["allocation.all.freed"],
        "misses": stats["num_device_alloc"],
        "failures": stats["num_ooms"],
        "retries": stats["num_alloc_retries"],
    }


def agree(run, index=0, but=()):
    """Asserts that a watch begun before any allocation has PyTorch's own figures."""
    summary, device = run.summary(), f"cuda:{index}"
    (pool,) = (p for p in summary.pools if (p.name, p.device) == ("pytorch", device))
    true = {key: value for key, value in stats_as_ours(index).items() if not key.startswith(but)}
    assert {key: getattr(pool, key) for key in true} == true, (pool, true)
    sites = [site for site in summary.sites if (site.pool, site.device) == ("pytorch", device)]
    assert sum(site.in_use_bytes for site in sites) == pool.in_use_bytes
    assert sum(site.at_peak_bytes for site in sites) == pool.peak_in_use_bytes
    return pool


def strip_symbols():
    """Makes PyTorch's libraries look like those of a build that has no symbol table."""
    from memviz.libraries.pytorch import symbols

    symbols._ALL_SYMBOLS = -1
    warnings.filterwarnings("ignore", "memviz: memviz can't track")


def nvml_says():
    """The bytes of this process on the first GPU, or None if it is not listed."""
    import pynvml

    pynvml.nvmlInit()
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return next((p.usedGpuMemory for p in processes if p.pid == os.getpid()), None)
