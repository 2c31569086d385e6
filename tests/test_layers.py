"""import-linter reads no Cython, so its layers are applied to that here."""

import re
import tomllib

from tests.support.tools import ROOT


def test_compiled_modules_import_only_from_their_own_folder_and_lower_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = contracts["contracts"][0]["layers"]
    depth = {name: n for n, layer in enumerate(layers) for name in layer.split(" | ")}
    imports = {
        (path.relative_to(ROOT).parts[1], folder)
        for path in ROOT.glob("memviz/**/*.p[xy][dix]")
        for folder in re.findall(r"^\s*(?:from|c?import) memviz\.(\w+)", path.read_text(), re.M)
    }
    assert ("allocators", "ledger") in imports
    assert [(a, b) for a, b in imports if a != b and depth[a] >= depth[b]] == []
