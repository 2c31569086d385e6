"""RMM, and so cuDF and cuML, by counters that see requests from C++ too.

An adaptor of ours goes over each device's resource. RMM's Python functions that get, set or look
at that resource are patched to work on the user's own, so that code never meets the adaptor.

Before RMM 26.8, C++ code does not own the adaptor. So a replaced resource is let go only at the
first summary, or change of resource, after its last buffer and the user's last reference have gone.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from memviz.capture import notices
from memviz.capture._native import current_stack, tell_failures
from memviz.capture.imports import when_imported
from memviz.capture.locks import fork_safe_lock
from memviz.capture.patches import Patches
from memviz.capture.source import ReadLevel, SourceOptions
from memviz.devices import libcuda
from memviz.libraries import nvml
from memviz.libraries.rmm.cpp_resource import is_set_by_cpp
from memviz.libraries.rmm.device import RmmDevice
from memviz.model.faults import report_fault

_GETTERS = ("get_current_device_resource", "get_per_device_resource")
_CHANGERS = ("set_current_device_resource", "set_per_device_resource")
_LOGGING = ("enable_logging", "disable_logging", "get_log_filenames")

_EARLIER = "RMM was loaded before the watch, and does not tell what it had given out by then"
_REPLACED = "its resource was replaced where memviz could not see, so requests were missed"
_OF_CPP = "C++ code has set RMM's resource for cuda:{}. It is left in place, and is not watched."
_HANDED_OUT = "your code got the current resource, and requests made directly to it are not counted"

_lock = fork_safe_lock()
_devices: dict[int, RmmDevice] = {}
_patches: Patches | None = None
_cancel: Callable[[], None] | None = None
_is_covering = False
_real: dict[str, Any] = {}


def start(options: SourceOptions) -> None:
    global _cancel
    was_loaded = "rmm" in sys.modules
    _cancel = when_imported("rmm", functools.partial(_attach, was_loaded))


def adjust(options: SourceOptions) -> None:
    """No option changes how RMM is followed."""


def _attach(was_loaded: bool) -> None:
    global _is_covering
    with _lock:
        try:
            if _patches is None:
                _patch(sys.modules["rmm"])
            for device in _devices.values():
                device.write_off()
            _is_covering = True
            _cover_all(max(nvml.visible_count(), 1))
            for device in _devices.values():
                device.doubts.clear()
                if was_loaded and libcuda.device_uuids():
                    _doubt(device, _EARLIER)
                device.begin()
        except (AttributeError, KeyError, TypeError) as error:
            notices.lacks("rmm", error, "its memory counts as outside the pools")
            stop()


def _doubt(device: RmmDevice, why: str) -> None:
    """Notes that requests may be missing, unless the user's own statistics adaptor counts them."""
    if not (device.current and hasattr(device.current.resource(), "allocation_counts")):
        device.doubts[why] = None


def _patch(rmm: Any) -> None:
    global _patches
    _real.update({name: getattr(rmm.mr, name) for name in (*_GETTERS, *_CHANGERS, *_LOGGING)})
    _patches = Patches()
    for name in _GETTERS:
        _patches.around(rmm.mr, name, _users_own)
    for name in (*_CHANGERS, *_LOGGING):
        for owner in (rmm, rmm.mr):
            _patches.around(owner, name, _uncovered)
    # By this name, so that a `reinitialize` which was imported earlier is seen too.
    afresh = functools.partial(_uncovered, afresh=True)
    if not _patches.around(sys.modules["rmm.rmm"], "_initialize", afresh):
        _patches.around(rmm, "reinitialize", afresh)


def _users_own(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    found = original(*args, **kwargs)
    for device in _devices.copy().values():
        if (cover := device.current) is not None and cover.adaptor() is found:
            if sys._getframe(2).f_globals.get("__name__") != "rmm.statistics":
                _doubt(device, _HANDED_OUT)
            return cover.resource()
    return found


def _uncovered(
    original: Callable[..., Any], *args: Any, afresh: bool = False, **kwargs: Any
) -> Any:
    with _lock:
        _poll_all()
        _uncover_all(afresh=afresh)
        try:
            return original(*args, **kwargs)
        finally:
            try:
                if _is_covering:
                    _cover_all(len(_devices))
                for device in _devices.values():
                    device.let_go()
                    if afresh:
                        device.doubts.clear()
                _poll_all()
            except Exception as error:
                report_fault("following a change of RMM's resource", error)


def _cover_all(count: int) -> None:
    for index in sorted({*range(count), *_devices, *_real["get_log_filenames"]()}):
        if (device := _devices.get(index)) is None:
            device = _devices[index] = RmmDevice(index, functools.partial(_on_failure, index))
            device.begin()
        resource = _real["get_per_device_resource"](index)
        notices.note(_OF_CPP.format(index), is_of_cpp := is_set_by_cpp(index, resource))
        if is_of_cpp:
            device.doubts[_REPLACED] = None
        elif (adaptor := device.cover(resource)) not in (None, resource):
            _real["set_per_device_resource"](index, adaptor)


def _uncover_all(*, afresh: bool = False) -> None:
    for index, device in _devices.items():
        cover, device.current = device.current, None
        resource = _real["get_per_device_resource"](index)
        if cover and resource is cover.adaptor() and not is_set_by_cpp(index, resource):
            _real["set_per_device_resource"](index, cover.resource())
        device.let_go(afresh=afresh)


def _poll_all() -> None:
    for device in _devices.values():
        device.poll()


def _on_failure(index: int, requested: int) -> bool:
    """Returns False, which makes RMM raise its error and not try again."""
    try:
        stack = current_stack()
        with _lock:
            _devices[index].fail(requested, stack)
    except Exception as error:
        report_fault("recording RMM's out-of-memory error", error)
    tell_failures()
    return False


def is_counting() -> bool:
    return _is_covering


def refresh(need: ReadLevel) -> None:
    with _lock:
        if not _is_covering:
            return
        for index, device in _devices.items():
            cover = device.current
            resource = _real["get_per_device_resource"](index)
            is_of_cpp = need in ("recording", "history") and is_set_by_cpp(index, resource)
            if is_of_cpp or (cover and cover.adaptor() is not resource):
                device.doubts[_REPLACED] = None
        # No thread of memviz's may swap a resource, or free the pool of an old one.
        if need == "history" and threading.get_ident() == threading.main_thread().ident:
            _cover_all(len(_devices))
            for device in _devices.values():
                device.let_go()
        _poll_all()
        is_shown = any(d.ledger.counters["peak_reserved_bytes"] for d in _devices.values())
        in_doubt = any(_EARLIER in device.doubts for device in _devices.values())
        notices.note(f"{_EARLIER}. Any such memory counts as outside.", in_doubt and not is_shown)


def stop() -> None:
    """The patches stay while an adaptor must be held, so that it goes with its resource."""
    global _is_covering, _patches
    if _cancel is not None:
        _cancel()
    with _lock:
        _is_covering = False
        _uncover_all()
        for device in _devices.values():
            device.end()
        covers = (cover for device in _devices.values() for cover in device.covers)
        if _patches is not None and not any(cover.is_held for cover in covers):
            _patches.undo()
            _patches = None
