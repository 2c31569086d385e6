"""The allocators that synced buffers share when they are given none."""

import weakref

from memviz.allocators.allocator import Allocator
from memviz.allocators.direct import DirectAllocator
from memviz.allocators.pinned import PinnedAllocator
from memviz.devices.cuda import CudaDevice
from memviz.devices.default import default_host
from memviz.devices.device import Device

_homes: weakref.WeakValueDictionary[object, Allocator] = weakref.WeakValueDictionary()
# Held so that their names last. One on a user's own HostDevice goes with its last buffer.
_lasting: list[Allocator] = []


def device_home(device: Device) -> Allocator:
    if (home := _homes.get(device)) is not None:
        return home
    lasting = isinstance(device, CudaDevice) or device is default_host()
    return _share(device, DirectAllocator(device, name="synced-device"), lasting)


def host_home(device: Device) -> Allocator:
    kind = PinnedAllocator if isinstance(device, CudaDevice) else DirectAllocator
    if (home := _homes.get(kind)) is not None:
        return home
    return _share(kind, kind(default_host(), name="synced-host"), lasting=True)


def _share(key: object, allocator: Allocator, lasting: bool) -> Allocator:
    allocator._pool.shown_when_idle = False
    if lasting:
        _lasting.append(allocator)
    return _homes.setdefault(key, allocator)
