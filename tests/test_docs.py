import re
from pathlib import Path

import pytest

from tests.support.runs import MEMVIZ, call
from tests.support.tools import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_run(code):
    assert run_python(code.replace("serve_metrics()", "serve_metrics(port=0)")).stderr == ""


@pytest.mark.parametrize(
    "shown",
    re.findall(r"```console\n\$ memviz (.*?)```", "".join(map(Path.read_text, PAGES)), re.DOTALL),
    ids=lambda shown: shown.split()[1].rpartition("/")[2],
)
def test_the_output_shown_is_real(shown):
    command, _, output = shown.partition("\n")
    assert output.strip("…\n") in call([*MEMVIZ, *command.split()], ROOT).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
