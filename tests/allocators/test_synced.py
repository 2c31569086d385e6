import copy
import gc
import types
import weakref
import zlib

import numpy as np
import pytest

import memviz
from memviz import Head
from memviz.allocators import writes
from memviz.capture.recorder import RECORDER
from memviz.capture.sites import site_of
from memviz.model.events import Call, Kind
from tests.allocators.test_contract import ANYWHERE
from tests.support.tools import MiB, events_since, here, in_threads

NONE, CPU, GPU, SYNCED = Head.UNINITIALIZED, Head.HEAD_AT_CPU, Head.HEAD_AT_GPU, Head.SYNCED

# For each head and call: the next head, and the side that is copied to.
TABLE = {
    "cpu_data": {NONE: (CPU, None), CPU: (CPU, None), GPU: (SYNCED, CPU), SYNCED: (SYNCED, None)},
    "gpu_data": {NONE: (GPU, None), CPU: (SYNCED, GPU), GPU: (GPU, None), SYNCED: (SYNCED, None)},
    "mutable_cpu_data": {NONE: (CPU, None), CPU: (CPU, None), GPU: (CPU, CPU), SYNCED: (CPU, None)},
    "mutable_gpu_data": {NONE: (GPU, None), CPU: (GPU, GPU), GPU: (GPU, None), SYNCED: (GPU, None)},
    "set_cpu_data": dict.fromkeys(Head, (CPU, None)),
    "set_gpu_data": dict.fromkeys(Head, (GPU, None)),
    "async_gpu_push": {CPU: (SYNCED, GPU)},
}


def on(device, array):
    if isinstance(device, memviz.HostDevice):
        return array
    import cupy

    return cupy.asarray(array)


def buffer_at(head, device):
    """A buffer of 64 bytes whose current data is given, and whose stale side differs."""
    buffer = memviz.SyncedMemory(64, device=device)
    if head is NONE:
        return buffer, 0
    buffer.mutable_gpu_data()[:] = 1
    buffer.mutable_cpu_data()[:] = 2
    if head is GPU:
        buffer.mutable_gpu_data()[:] = 3
    elif head is SYNCED:
        buffer.gpu_data()
    return buffer, 3 if head is GPU else 2


@pytest.mark.parametrize("head", Head)
@pytest.mark.parametrize("call", TABLE)
def test_every_head_meets_every_call(device, head, call):
    buffer, value = buffer_at(head, device)
    assert buffer.head is head
    cursor = RECORDER.history.cursor
    if head not in TABLE[call]:
        with pytest.raises(RuntimeError, match=f"needs HEAD_AT_CPU, and .* is {head.name}"):
            buffer.async_gpu_push()
    elif call.startswith("set"):
        value, lent = 9, np.full(64, 9, "uint8")
        getattr(buffer, call)(lent if "cpu" in call else on(device, lent))
    elif (array := getattr(buffer, call)()) is not None:
        assert array.tolist() == [value] * 64
        if call.startswith("mutable"):
            array[:] = value = 5

    after, copied_to = TABLE[call].get(head, (head, None))
    assert buffer.head is after
    moves = [(e.before, e.after, e.code) for e in events_since(cursor, Kind.TRANSITION)]
    assert moves == [(head.value, after.value, Call[call.upper()])] * (after is not head)
    copies = [(Head(e.after), e.size) for e in events_since(cursor, Kind.COPY)]
    assert copies == [(copied_to, 64)] * (copied_to is not None)
    assert buffer.gpu_data().tolist() == buffer.cpu_data().tolist() == [value] * 64


def test_a_copy_is_recorded_with_its_name_line_bytes_and_time(device):
    watch, buffer = memviz.watch(), memviz.SyncedMemory(MiB, name="weights", device=device)
    buffer.mutable_cpu_data()
    cursor = RECORDER.history.cursor
    _, line = buffer.gpu_data(), here()
    copied, move = events_since(cursor, Kind.COPY, Kind.TRANSITION)
    assert site_of(copied.stack).label == site_of(move.stack).label == line
    for _ in range(10):
        buffer.cpu_data(), buffer.gpu_data()
    (seen,) = watch.summary().buffers
    assert (seen.name, seen.device, seen.head) == ("weights", device.name, "SYNCED")
    assert (seen.copies_to_device, seen.copies_to_host, seen.copied_bytes) == (1, 0, MiB)
    assert seen.copy_time_ns == copied.amount > 0


def test_arrays_are_views_with_a_shape_and_dtype(device):
    buffer = memviz.SyncedMemory(48, device=device)
    buffer.mutable_cpu_data((3, -1), "float32")[1] = 1.5
    assert buffer.gpu_data(12, np.float32).tolist() == [0] * 4 + [1.5] * 4 + [0] * 4
    assert np.shares_memory(buffer.cpu_data(), buffer.cpu_data(dtype="int64"))
    with pytest.raises(ValueError, match="read-only"):
        buffer.cpu_data()[0] = 1


@pytest.mark.parametrize(
    "layout",
    [
        (5, "uint8"),
        ((-1, -1), None),
        ((7, -1), None),
        (None, "U5"),
        (None, object),
        (1.5,),
        ("f4",),
    ],
)
def test_a_bad_layout_moves_nothing(host, layout):
    buffer = memviz.SyncedMemory(48, device=host)
    with pytest.raises((TypeError, ValueError), match=r"shape|dtype"):
        buffer.mutable_gpu_data(*layout)
    assert buffer.head is NONE


@pytest.mark.parametrize("kind", ANYWHERE)
def test_memory_comes_zeroed_from_any_allocator_on_first_use(device, host, kind):
    on_host, on_device = memviz.BucketPool(host), ANYWHERE[kind](device)
    for first in ("mutable_cpu_data", "mutable_gpu_data") * 2:
        buffer = memviz.SyncedMemory(1000, host_allocator=on_host, device_allocator=on_device)
        assert on_host.stats().in_use_bytes == on_device.stats().in_use_bytes == 0
        assert not getattr(buffer, first)().any()
        assert on_host.stats().requested_bytes + on_device.stats().requested_bytes == 1000
        getattr(buffer, first)()[:] = 255
        buffer.cpu_data(), buffer.gpu_data()
        del buffer


def test_an_array_keeps_its_memory_after_close(device, host):
    on_host, on_device = memviz.DirectAllocator(host), memviz.DirectAllocator(device)
    buffer = memviz.SyncedMemory(100, host_allocator=on_host, device_allocator=on_device)
    buffer.mutable_cpu_data()[:] = 4
    arrays = [buffer.cpu_data()[50:], buffer.gpu_data()[50:]]
    buffer.close()
    buffer.close()
    with pytest.raises(RuntimeError, match="closed"):
        buffer.cpu_data()
    assert on_host.stats().in_use_bytes == on_device.stats().in_use_bytes == 100
    assert [int(array.sum()) for array in arrays] == [200, 200]
    arrays.clear()
    assert on_host.stats().in_use_bytes == on_device.stats().in_use_bytes == 0


def test_borrowed_memory_is_used_in_place_and_never_freed(device, host):
    on_host = memviz.DirectAllocator(host)
    buffer, lent = memviz.SyncedMemory(32, device=device, host_allocator=on_host), np.arange(4.0)
    buffer.cpu_data()
    buffer.set_cpu_data(lent)
    assert on_host.stats().in_use_bytes == 0
    buffer.mutable_gpu_data(dtype=float)[:] += 1
    buffer.cpu_data()
    buffer.close()
    assert lent.tolist() == [1, 2, 3, 4]
    alive = weakref.ref(lent)
    del lent
    assert alive() is None


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (None, "not None"),
        (bytearray(31), "has 31 B"),
        (bytes(32), "read-only"),
        (np.broadcast_to(np.zeros(4), 4), "read-only"),
        (np.zeros(8)[::2], "contiguous"),
        (np.zeros((2, 2), order="F"), "contiguous"),
        (np.zeros(4, object), "not Python objects"),
    ],
)
@pytest.mark.parametrize("call", ["set_cpu_data", "set_gpu_data"])
def test_bad_memory_is_refused_and_nothing_is_lost(host, call, bad, message):
    buffer = memviz.SyncedMemory(32, device=host)
    buffer.mutable_gpu_data()[:] = 6
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(buffer, call)(bad)
    assert buffer.head is GPU
    assert buffer.cpu_data().tolist() == [6] * 32


def test_running_out_leaves_the_head_and_the_data():
    buffer = memviz.SyncedMemory(2000, device=memviz.HostDevice(1000))
    buffer.mutable_cpu_data()[:] = 1
    with pytest.raises(memviz.OutOfMemoryError):
        buffer.gpu_data()
    assert (buffer.head, buffer.cpu_data().sum()) == (CPU, 2000)


def test_a_copy_that_would_share_one_side_is_refused(host):
    with pytest.raises(TypeError, match="can't be copied"):
        copy.copy(memviz.SyncedMemory(8, device=host))


def test_an_empty_buffer_works(device):
    buffer = memviz.SyncedMemory(0, device=device)
    assert buffer.mutable_cpu_data().shape == buffer.mutable_gpu_data(dtype="f4").shape == (0,)
    assert buffer.cpu_data().shape == (0,)


def test_racing_readers_copy_once(device):
    watch, buffer = memviz.watch(), memviz.SyncedMemory(MiB, device=device)
    buffer.mutable_cpu_data()
    in_threads(lambda _: buffer.gpu_data(), 8)
    assert watch.summary().buffers[0].copies_to_device == 1


def test_a_buffer_from_a_cells_last_run_is_not_listed(host):
    for _ in range(3):
        watch = memviz.watch()
        weights = memviz.SyncedMemory(8, name="weights", device=host)
        weights.cpu_data()
    assert [(b.name, b.closed) for b in watch.summary().buffers] == [("weights", False)]
    del weights
    gc.collect()
    assert [(b.name, b.closed) for b in watch.summary().buffers] == [("weights", True)]


def test_an_allocator_on_the_wrong_side_is_refused(fake_gpus, host):
    with pytest.raises(ValueError, match="must give host memory"):
        memviz.SyncedMemory(8, host_allocator=memviz.BucketPool())
    with pytest.raises(ValueError, match="not configured for"):
        memviz.SyncedMemory(8, device=host, device_allocator=memviz.BucketPool())


@pytest.mark.gpu
class TestOnGpu:
    @pytest.fixture
    def cupy(self):
        import cupy

        return cupy

    @pytest.fixture
    def stall(self, cupy):
        """Keeps the current stream busy for some 50 ms."""
        code = "long long t = clock64(); while (clock64() - t < 100000000); y = 0"
        kernel, out = cupy.ElementwiseKernel("", "int8 y", code, "stall"), cupy.empty(1, "int8")
        kernel(out)
        return lambda: kernel(out)

    def test_the_host_copy_is_pinned(self, cupy):
        array = memviz.SyncedMemory(64).cpu_data()
        kind = cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type
        assert kind == cupy.cuda.runtime.memoryTypeHost

    def test_a_copy_waits_for_writes_on_any_stream(self, cupy, stall):
        buffer = memviz.SyncedMemory(MiB)
        array = buffer.mutable_gpu_data()
        array += 1
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            stall()
            array += 1
        assert buffer.cpu_data().min() == 2

    @pytest.mark.parametrize("then", ["read on the device", "write on the host"])
    def test_a_push_returns_at_once_and_is_waited_for(self, cupy, stall, then):
        watch, buffer = memviz.watch(), memviz.SyncedMemory(MiB)
        on_device = buffer.gpu_data()
        on_device.min()
        buffer.mutable_cpu_data()[:] = 3
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            stall()
        buffer.async_gpu_push(stream)
        assert not stream.done
        if then == "read on the device":
            on_device = buffer.gpu_data()
        else:
            buffer.mutable_cpu_data()[:] = 4
        assert int(on_device.min()) == int(on_device.max()) == 3
        before = watch.summary().buffers[0].copy_time_ns
        buffer.close()
        (seen,) = watch.summary().buffers
        assert seen.copies_to_device == 1
        assert (seen.copy_time_ns > before) == (then == "read on the device")

    def test_a_copy_during_capture_is_refused_and_the_capture_goes_on(self, cupy):
        stale, ready = memviz.SyncedMemory(8), memviz.SyncedMemory(8)
        stale.mutable_cpu_data()
        ready.mutable_gpu_data()[:] += 1
        with cupy.cuda.Stream(non_blocking=True) as stream:
            cupy.cuda.Device().synchronize()
            stream.begin_capture()
            with pytest.raises(RuntimeError, match="being captured"):
                stale.gpu_data()
            array = ready.mutable_gpu_data()
            array += 1
            stream.end_capture().launch(stream)
        assert ready.cpu_data().tolist() == [2] * 8

    def test_set_gpu_data_takes_only_contiguous_gpu_memory(self, cupy):
        buffer = memviz.SyncedMemory(32)
        for bad, cause in [(np.zeros(4), "GPU memory"), (cupy.zeros(8)[::2], "contiguous")]:
            with pytest.raises((TypeError, ValueError), match=cause):
                buffer.set_gpu_data(bad)
        with pytest.raises(TypeError, match="host memory"):
            buffer.set_cpu_data(cupy.zeros(4))


@pytest.mark.parametrize(
    ("written", "told", "whole_checksums"),
    [(slice(0), True, 2 * 39 - 2), (slice(None), False, 0), (slice(5000, 5001), False, 2)],
    ids=["nothing", "all of it", "a byte between the stripes"],
)
def test_a_large_copy_is_read_whole_only_where_its_stripes_show_no_write(
    host, monkeypatch, written, told, whole_checksums
):
    def crc32(data, *start):
        sizes.append(len(data))
        return zlib.crc32(data, *start)

    sizes, watch = [], memviz.watch("numpy")
    monkeypatch.setattr(writes, "zlib", types.SimpleNamespace(crc32=crc32))
    monkeypatch.setattr(writes, "LARGE_BYTES", 2**21)
    buffer = memviz.SyncedMemory(2**22, device=host)
    for _ in range(40):
        buffer.mutable_cpu_data()[written] += 1
        buffer.gpu_data()
    assert [finding.kind for finding in watch.summary().findings] == ["ping_pong"] * told
    assert sizes.count(2**22) == whole_checksums
