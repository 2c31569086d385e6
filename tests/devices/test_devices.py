import os
from pathlib import Path

import pytest

import memviz
from memviz.devices.capacity import host_capacity_bytes
from tests.support.fake_cuda import DriverError
from tests.support.tools import MiB, run_python

PROGRAMS = Path(__file__).with_name("programs")

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("groups", "files", "capacity"),
    [
        ("", {}, MACHINE),
        ("0::/", {"memory.max": "max"}, MACHINE),
        ("0::/outside/path", {"memory.max": "1000"}, 1000),
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "3000"}, 2000),
        ("5:cpu:/x\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "4000"}, 4000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, MACHINE),
    ],
)
def test_the_default_capacity_is_the_machines_or_its_cgroups(tmp_path, groups, files, capacity):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert host_capacity_bytes(tmp_path) == capacity


def test_allocators_on_a_host_device_share_its_capacity():
    device = memviz.HostDevice(1000)
    first, second = memviz.DirectAllocator(device), memviz.HostAllocator(device)
    block = first.allocate(600)
    with pytest.raises(memviz.OutOfMemoryError, match="400 B free of its capacity of 1,000 B"):
        second.allocate(401)
    first.free(block)
    second.allocate(1000)
    assert device.mem_info() == (0, 1000)


def test_a_refusal_by_the_system_costs_no_capacity():
    device = memviz.HostDevice(2**62)
    with pytest.raises(memviz.OutOfMemoryError, match="operating system"):
        memviz.DirectAllocator(device).allocate(2**59)
    assert device.mem_info()[0] == 2**62


@pytest.mark.parametrize("capacity", [0, -1, 1e9, "1GiB"])
def test_a_bad_capacity_is_named(capacity):
    with pytest.raises((TypeError, ValueError), match="capacity_bytes"):
        memviz.HostDevice(capacity)


def test_without_a_gpu_the_default_is_the_host_and_cuda_says_why_not():
    run_python(PROGRAMS / "no_gpu.py", CUDA_VISIBLE_DEVICES="")


def test_with_a_gpu_it_is_the_default(cp):
    assert memviz.BucketPool().device == memviz.CudaDevice(0)
    with pytest.raises(ValueError, match="no cuda:99"):
        memviz.CudaDevice(99)


def test_only_a_driver_that_is_shutting_down_is_ignored(fake_gpus, monkeypatch):
    import cupy

    def fail(_):
        raise DriverError(status)

    allocator = memviz.DirectAllocator()
    blocks = [allocator.allocate(MiB) for _ in range(2)]
    monkeypatch.setattr(cupy.cuda.runtime, "free", fail)
    monkeypatch.setattr(cupy.cuda.runtime, "malloc", fail)
    status = 4
    allocator.free(blocks[0])
    status = 700
    for call, argument in [(allocator.free, blocks[1]), (allocator.allocate, 1)]:
        with pytest.raises(DriverError, match="700"):
            call(argument)
    for block in blocks:
        fake_gpus.free(block.address)


@pytest.mark.gpu
def test_exit_with_live_gpu_memory_is_quiet():
    result = run_python("""
        import cupy, memviz
        memviz.watch()
        buffer = memviz.SyncedMemory(4096)
        buffer.mutable_cpu_data()
        buffer.async_gpu_push()
        kept = [cupy.ones(10)]
        for kind in (memviz.ArenaPool, memviz.BucketPool, memviz.DirectAllocator):
            kind().install()
            kept.append(cupy.ones(1000))
        kept.append(kept)
    """)
    assert result.stderr == ""
