import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.lab import Notebook, Server

PATIENCE_MS = 60_000


def launch(playwright):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH; set CHROMIUM to its program")
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


# Package scope: while Playwright runs, its event loop keeps other tests from starting one.
@pytest.fixture(scope="package")
def context():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        context = browser.new_context(viewport={"width": 1280, "height": 1100})
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.set_default_timeout(PATIENCE_MS)
        yield context
        browser.close()


@pytest.fixture(scope="package")
def server(context, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("jupyter"))
    yield server
    server.stop()


@pytest.fixture(scope="package")
def lab(context, server):
    """JupyterLab takes seconds to load, so tests share one page."""
    page = context.new_page()
    server.visit(page)
    return page


@pytest.fixture
def spare_page(context):
    page = context.new_page()
    yield page
    page.close()


@pytest.fixture
def notebook(server, lab):
    """Opens a new notebook with these cells and a kernel of its own."""
    opened = []

    def start(*cells, kernel=True):
        lab.bring_to_front()
        opened.append(Notebook(server, lab, server.write(cells)))
        return opened[-1].open(kernel)

    yield start
    for each in opened:
        each.close()
        server.stop_kernel(each.path)
