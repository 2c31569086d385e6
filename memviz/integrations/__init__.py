"""Callbacks for training frameworks. Each module imports its framework, and loads on first use."""

import importlib


def __getattr__(name: str) -> object:
    if name not in ("lightning", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
