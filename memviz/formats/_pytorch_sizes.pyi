from collections.abc import Mapping
from typing import Any

class Sizes:
    def __init__(self, settings: Mapping[str, Any] | None) -> None: ...
