"""The line that changes a pool to another allocator or setting."""

import shlex
from typing import NamedTuple

from memviz.model.units import format_exact
from memviz.whatif.models import Model
from memviz.whatif.room import Room
from memviz.whatif.study import Study

# Every version tried obeys this one, and prefers it to PYTORCH_ALLOC_CONF, which some ignore.
VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"


class Change(NamedTuple):
    line: str
    where: str
    in_brief: str
    """As a clause of a finding's fix."""


def change_to(model: Model, study: Study, room: Room) -> Change:
    if model.pytorch is not None:
        return _of_pytorch(str(model.pytorch), study)
    # The recorded pool's own limit, which the replay kept to, would go with it.
    has_limit = study.pool.counters.limit_bytes and model.family != "direct"
    limit = room.capacity_bytes if has_limit else None
    on_host = not (study.recorded.is_own or study.pool.device.startswith("cuda"))
    made = _construction(model, limit, "memviz.HostDevice()" * on_host)
    if study.recorded.is_own:
        where = f"in place of the pool {study.pool.name!r}, with its device and name"
        return Change(made, where, f"use {made} instead")
    line = f"{made}.install()"
    if study.case.is_cupy and model.family == "direct":
        line = "cupy.cuda.set_allocator(None)"
    return Change(line, "in your program, before it makes an array", f"call {line} first")


def _of_pytorch(settings: str, study: Study) -> Change:
    others = map(":".join, study.recorded.other_options.items())
    value = ",".join(filter(None, [settings, *others])) or "expandable_segments:False"
    where = "in the shell or job script, before Python starts"
    if study.case.is_on_windows:
        line = f'os.environ["{VARIABLE}"] = {value!r}'
        return Change(line, "in your program, before it imports torch", f"set {line} first")
    assignment = f"{VARIABLE}={shlex.quote(value)}"
    return Change(f"export {assignment}", where, f"start with {assignment}")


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
