"""Renews the pictures in docs/images from real runs: `python -m tests.browser.screenshots`."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.browser.conftest import PATIENCE_MS, launch
from tests.browser.lab import Notebook, Server
from tests.browser.notebooks import LOAD, LOADER

IMAGES = Path(__file__).parents[2] / "docs" / "images"
CORPUS = """\
from types import SimpleNamespace

import numpy as np

corpus = SimpleNamespace(
    records=[{"file": f"clips/{n:07}.flac", "speaker": n % 921} for n in range(1_200_000)],
    features=np.zeros((40_000, 80), "float32"),
    vocab={f"token{n}": n for n in range(250_000)},
    durations=np.ones(1_200_000, "float16"),
)"""


def capture(notebook, name):
    for theme in ("Dark", "Light"):
        notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
        notebook.view.scroll_into_view_if_needed()
        cell = notebook.panel.locator(".jp-CodeCell").last.locator(".jp-InputArea-editor").bounding_box()
        view = notebook.view.bounding_box()
        height = view["y"] + view["height"] - cell["y"]
        clip = {"x": cell["x"] - 4, "y": cell["y"] - 4, "width": cell["width"] + 8, "height": height + 6}
        notebook.page.screenshot(path=IMAGES / f"{name}-{theme.lower()}.png", clip=clip)


def main():
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        server = Server(Path(home))
        try:
            page = launch(playwright).new_page(viewport={"width": 1440, "height": 2200}, device_scale_factor=1.5)
            page.set_default_timeout(PATIENCE_MS)
            server.visit(page)
            for name, cells in (("report", LOADER), ("inspector", [LOAD, CORPUS, "%picklecheck corpus"])):
                capture(Notebook(server, page, server.write(cells)).open().run(), name)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
