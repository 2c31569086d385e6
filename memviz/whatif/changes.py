"""The line that changes a pool to another allocator or setting."""

import shlex
from typing import NamedTuple

from memviz.model.units import format_exact
from memviz.whatif.models import Model
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

# Every version tried obeys this one, and prefers it to PYTORCH_ALLOC_CONF, which some ignore.
VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"


class SettingChange(NamedTuple):
    line: str
    where: str
    in_brief: str
    """The same change, worded as a clause for a finding's fix."""


def change_to(model: Model, workload: PoolWorkload, room: PoolCapacity) -> SettingChange:
    if model.pytorch is not None:
        return _of_pytorch(str(model.pytorch), workload)
    # The replay kept to the recorded pool's limit, so the new pool must be given it too.
    has_limit = workload.pool.counters.limit_bytes and model.family != "direct"
    limit = room.capacity_bytes if has_limit else None
    on_host = not (workload.recorded.is_own or workload.pool.device.startswith("cuda"))
    made = _construction(model, limit, "memviz.HostDevice()" * on_host)
    if workload.recorded.is_own:
        where = f"in place of the pool {workload.pool.name!r}, with its device and name"
        return SettingChange(made, where, f"use {made} instead")
    line = f"{made}.install()"
    if model.family == "direct":
        line = workload.pool.traits.turn_off_call or line
    return SettingChange(line, "in your program, before it makes an array", f"call {line} first")


def _of_pytorch(settings: str, workload: PoolWorkload) -> SettingChange:
    others = map(":".join, workload.recorded.other_options.items())
    value = ",".join(filter(None, [settings, *others])) or "expandable_segments:False"
    where = "in the shell or job script, before Python starts"
    if workload.case.is_on_windows:
        line = f'os.environ["{VARIABLE}"] = {value!r}'
        return SettingChange(line, "in your program, before it imports torch", f"set {line} first")
    assignment = f"{VARIABLE}={shlex.quote(value)}"
    return SettingChange(f"export {assignment}", where, f"start with {assignment}")


def _construction(model: Model, limit: int | None, device: str) -> str:
    options = [device] * bool(device)
    for name, nbytes in (("init_bytes", model.options.get("init_bytes")), ("max_bytes", limit)):
        if nbytes:
            number, unit = format_exact(nbytes).replace(",", "").split()
            shift = {"B": "", "KiB": " * 2**10", "MiB": " * 2**20", "GiB": " * 2**30"}[unit]
            options.append(f"{name}={number}{shift}")
    if "rounding" in model.options:
        options.append(f'rounding="{model.options["rounding"]}"')
    kind = {"arena": "ArenaPool", "bucket": "BucketPool", "cupy": "CuPyPool"}
    return f"memviz.{kind.get(model.family or '', 'DirectAllocator')}({', '.join(options)})"
