"""What every job here shares: a cap on its pool, and its library's own peaks as it ends."""

import argparse
import json

GiB = 2**30


def options(description: str, **defaults: object) -> argparse.Namespace:
    """Each default is an option. One that is False is a flag."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in {"cap": 0.0, **defaults}.items():
        kind = {"action": "store_true"} if default is False else {"type": type(default)}
        parser.add_argument("--" + name.replace("_", "-"), default=default, **kind)
    return parser.parse_args()


def cap_pytorch(gib: float) -> None:
    import torch

    if gib:
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(gib * GiB / total_bytes)


def print_peaks(requested_bytes: int, reserved_bytes: int) -> None:
    print(json.dumps({"requested_bytes": requested_bytes, "reserved_bytes": reserved_bytes}))


def print_pytorchs_peaks() -> None:
    import torch

    stats = torch.cuda.memory_stats()
    print_peaks(stats["requested_bytes.all.peak"], stats["reserved_bytes.all.peak"])
