import re
from pathlib import Path

import pytest

from tests.support.runs import MEMVIZ, call
from tests.support.tools import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
EXAMPLES = [
    pytest.param(code, output, id=f"{page.name}-{number}")
    for page in PAGES
    for number, (code, output) in enumerate(EXAMPLE.findall(page.read_text()))
]


@pytest.mark.parametrize(("code", "output"), EXAMPLES)
def test_the_examples_run(code, output):
    result = run_python(code.replace("serve_metrics()", "serve_metrics(port=0)"))
    assert result.stderr == ""
    assert output in ("", result.stdout)


@pytest.mark.parametrize(
    "shown",
    re.findall(r"```console\n\$ memviz (.*?)```", "".join(map(Path.read_text, PAGES)), re.DOTALL),
    ids=lambda shown: shown.split()[1].rpartition("/")[2],
)
def test_the_output_shown_is_whole_or_says_what_it_leaves_out(shown):
    command, _, output = shown.partition("\n")
    start, is_cut, _ = output.partition("… (")
    real = call([*MEMVIZ, *command.split()], ROOT).stdout
    assert (real[: len(start)] if is_cut else real) == start


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.name
)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
