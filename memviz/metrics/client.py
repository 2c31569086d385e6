"""memviz's own copy of prometheus_client.

The first import of that package settles whether its metrics are in multiprocess mode, and servers
such as vLLM choose that mode as they start. A copy under another name leaves the choice to them.
"""

import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING


def _load_copy() -> ModuleType:
    found = importlib.util.find_spec("prometheus_client")
    spec = found and importlib.util.spec_from_file_location("_memviz_prometheus", found.origin)
    if spec is None or spec.loader is None:
        raise ImportError("Metrics need prometheus_client. Install it with pip.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import prometheus_client as prometheus_client
else:
    prometheus_client = _load_copy()
