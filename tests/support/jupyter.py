"""A real JupyterLab or Notebook 7 on this machine, open in a real Chromium."""

import contextlib
import json
import os
import secrets
import subprocess
import sys

import pytest

from tests.support.tools import ROOT, program, wait_for

IDLE = """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"""


class Lab:
    def __init__(self, browser, folder, url, token, app):
        self.browser, self.folder, self._url, self._token = browser, folder, url, token
        self.errors, self.pages, self._app = [], [], app

    def another(self, folder, **environment):
        """In the same browser."""
        return _serving(self.browser, folder, **environment)

    def open(self, *cells, width=1280, height=1400):
        """A new page on a new notebook, whose kernel is ready."""
        import nbformat

        name = secrets.token_hex(4)
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        page = self.browser.new_page(viewport={"width": width, "height": height})
        self.pages.append(page)
        page.set_default_timeout(60_000)
        note_errors(page, self.errors)
        route = "notebooks" if self._app == "notebook" else f"lab/workspaces/{name}/tree"
        page.goto(f"{self._url}{route}/{name}.ipynb?token={self._token}")
        wait_until_idle(page)
        return page


def note_errors(page, errors):
    def note(message):
        # JupyterLab asks for a workspace and for settings that a new profile does not have.
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def answer(dialog):
        if dialog.type != "beforeunload":
            errors.append(dialog.message)
        dialog.accept()

    page.on("console", note)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", answer)


def wait_until_idle(page):
    page.wait_for_function(f"({IDLE})() === 'idle'")


def is_busy(page):
    return page.evaluate(IDLE) == "busy"


def command(page, name, arguments=None):
    page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments or {}])


def run_cell(page, index):
    page.evaluate("i => { jupyterapp.shell.currentWidget.content.activeCellIndex = i }", index)
    command(page, "notebook:run-cell")


@contextlib.contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextlib.contextmanager
def running_lab(folder):
    with chromium() as browser, _serving(browser, folder) as lab:
        yield lab


@contextlib.contextmanager
def _serving(browser, folder, app="jupyterlab", **more):
    pytest.importorskip(app)
    token, runtime = secrets.token_hex(16), folder / "runtime"
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    environment = {name: str(folder / f".{name}") for name in folders}
    environment |= {"JUPYTER_RUNTIME_DIR": str(runtime), "PYTHONPATH": str(ROOT)}
    options = [
        *("--no-browser", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        f"--IdentityProvider.token={token}",
        f"--ServerApp.root_dir={folder}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]

    def url():
        for file in runtime.glob("jpserver-*.json"):
            with contextlib.suppress(ValueError):
                return json.loads(file.read_text())["url"]
        assert server.poll() is None, (folder / "log").read_text()

    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", app, *options],
            env=os.environ | environment | more,
            stdout=log,
            stderr=log,
        )
    try:
        yield (lab := Lab(browser, folder, wait_for(url, 60), token, app))
        for page in lab.pages:
            page.close()
    finally:
        server.terminate()
        server.wait(30)
