"""Renews the pictures in docs/images from real runs: `python -m tests.browser.screenshots`."""

import io
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.browser.conftest import PATIENCE_MS, launch
from tests.browser.lab import Notebook, Server
from tests.browser.notebooks import LOAD, LOADER

IMAGES = Path(__file__).parents[2] / "docs" / "images"
CORPUS = """\
from types import SimpleNamespace

import datasets
import numpy as np

corpus = SimpleNamespace(
    features=np.zeros((12_000, 160), "float32"),
    speaker_vectors=np.zeros((920, 512), "float32"),
    transcripts=[f"{n} " + "words " * 45 for n in range(12_000)],
    vocab={f"token{n}": n for n in range(32_000)},
)"""
PICTURES = [("report", "Light", LOADER), ("inspector", "Dark", [LOAD, CORPUS, "%picklecheck corpus"])]


def capture(notebook, theme):
    """The last cell with its report, as an image."""
    notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(notebook.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
    expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
    notebook.view.scroll_into_view_if_needed()
    cell = notebook.panel.locator(".jp-CodeCell").last.locator(".jp-InputArea-editor").bounding_box()
    view = notebook.view.bounding_box()
    height = view["y"] + view["height"] - cell["y"]
    clip = {"x": cell["x"] - 4, "y": cell["y"] - 4, "width": cell["width"] + 8, "height": height + 4}
    return Image.open(io.BytesIO(notebook.page.screenshot(clip=clip)))


def main():
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        server = Server(Path(home))
        try:
            page = launch(playwright).new_page(viewport={"width": 1200, "height": 2200}, device_scale_factor=1.5)
            page.set_default_timeout(PATIENCE_MS)
            server.visit(page)
            for name, theme, cells in PICTURES:
                image = capture(Notebook(server, page, server.write(cells)).open().run(), theme)
                small = image.convert("RGB").quantize(kmeans=1, dither=Image.Dither.NONE)
                small.save(IMAGES / f"{name}-{theme.lower()}.png", optimize=True)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
