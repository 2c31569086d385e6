import pytest

from tests.support.jupyter import chromium, note_errors


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser):
    context, errors, asked = browser.new_context(offline=True), [], []

    def view_of(path):
        page = context.new_page()
        note_errors(page, errors)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        return page.locator(".memviz")

    yield view_of
    context.close()
    assert errors == []
    assert [url.partition(":")[0] for url in asked] == ["file"]
