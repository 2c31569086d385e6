import ctypes
import weakref

import numpy as np
import pytest

import memviz
from tests.support.tools import figures, fill, holds, in_threads


@pytest.mark.parametrize("alignment", [1, 16, 64, 4096])
def test_blocks_are_aligned(alignment):
    allocator = memviz.HostAllocator(alignment=alignment)
    blocks = [allocator.allocate(size) for size in range(1, 50)]
    assert {block.address % alignment for block in blocks} == {0}
    assert allocator.stats().reserved_bytes == sum(range(50))


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="power of two, not 24"):
        memviz.HostAllocator(alignment=24)
    with pytest.raises(TypeError, match="must be a HostDevice"):
        memviz.HostAllocator("cuda:0")


@pytest.mark.parametrize("let_go", [lambda a, block: a.free(block), lambda a, block: a.clear()])
def test_adopting_shares_ownership_and_copies_nothing(let_go):
    allocator, array = memviz.HostAllocator(), np.arange(10)
    block, alive = allocator.adopt(array), weakref.ref(array)
    assert (block.address, block.nbytes) == (array.ctypes.data, array.nbytes)
    del array
    assert alive() is not None
    held = alive()
    let_go(allocator, block)
    assert allocator.stats().in_use_bytes == 0
    assert held.sum() == 45
    del held, block
    assert alive() is None


def test_what_can_be_adopted():
    allocator = memviz.HostAllocator()
    assert allocator.adopt(None) is None
    assert allocator.adopt(b"").nbytes == 0
    assert allocator.adopt(b"read-only").nbytes == 9
    assert allocator.adopt(np.zeros((2, 3), "datetime64[s]")).nbytes == 48
    with pytest.raises(ValueError, match="contiguous"):
        allocator.adopt(np.zeros(8)[::2])
    with pytest.raises(TypeError, match="not str"):
        allocator.adopt("text")
    allocator.close()
    with pytest.raises(RuntimeError, match="closed"):
        allocator.adopt(bytearray(8))


def test_adopting_an_address_again_replaces_its_entry():
    allocator, array = memviz.HostAllocator(), np.zeros(100, "uint8")
    first, second = allocator.adopt(array), allocator.adopt(array[:40])
    assert allocator.stats().in_use_bytes == 40
    with pytest.raises(memviz.InvalidFreeError):
        allocator.free(first)
    allocator.free(second)
    assert allocator.stats().reserved_bytes == 0


def test_adopting_our_own_block_keeps_its_memory(host):
    allocator = memviz.HostAllocator(host)
    window = (ctypes.c_char * 100).from_address(allocator.allocate(100).address)
    block = allocator.adopt(window)
    assert host.mem_info()[0] == host.capacity_bytes - 100
    allocator.free(block)
    assert host.mem_info()[0] == host.capacity_bytes


def test_overlapping_buffers_are_counted_exactly():
    watch, allocator, array = memviz.watch(), memviz.HostAllocator(), np.zeros(100, "uint8")
    whole, part = allocator.adopt(array), allocator.adopt(array[10:30])
    assert [segment.size_bytes for segment in allocator.segments()] == [100, 20]
    allocator.free(whole)
    assert figures(watch, allocator.name).reserved_bytes == 20
    allocator.free(part)
    assert figures(watch, allocator.name).reserved_bytes == 0


def test_clear_leaves_held_blocks_and_arrays_valid(host):
    allocator = memviz.HostAllocator(host)
    block = allocator.allocate(1000)
    fill(block, 3)
    allocator.allocate(500)
    with allocator.install():
        array = np.full(100, 7, "uint8")
    allocator.clear()
    assert allocator.stats().reserved_bytes == 0
    assert host.capacity_bytes - host.mem_info()[0] == 1100
    assert holds(block, 3)
    assert array.sum() == 700
    del block, array
    assert host.mem_info()[0] == host.capacity_bytes


def test_threads_adopt_and_clear_safely():
    watch, allocator = memviz.watch(), memviz.HostAllocator()
    buffers = [bytearray(64) for _ in range(4)]

    def work(index):
        for step in range(300):
            allocator.adopt(buffers[step % 4]) if index else allocator.clear()

    in_threads(work, 8)
    for buffer in buffers:
        allocator.adopt(buffer)
    assert allocator.stats().in_use_bytes == figures(watch, allocator.name).in_use_bytes == 256
