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

import numpy as np

corpus = SimpleNamespace(
    rows=[{"id": n, "text": f"clip {n}" + " word" * (n % 2 * n % 40)} for n in range(500_000)],
    speaker_vectors=np.zeros((9_200, 512), "float32"),
    vocab={f"token{n}": n for n in range(32_000)},
)
corpus.rows[123_456]["text"] *= 200_000"""
MODEL = """\
from collections import OrderedDict

from torch import nn


def stage(width, blocks):
    def block():
        first = OrderedDict(conv1=nn.Conv2d(width, width, 3), bn1=nn.BatchNorm2d(width), relu=nn.ReLU())
        return nn.Sequential(first | OrderedDict(conv2=nn.Conv2d(width, width, 3), bn2=nn.BatchNorm2d(width)))

    return nn.Sequential(*(block() for _ in range(blocks)))


stages = {f"layer{n + 1}": stage(64 << n, blocks) for n, blocks in enumerate([3, 4, 6, 3])}
model = nn.Sequential(OrderedDict(conv1=nn.Conv2d(3, 64, 7), **stages, fc=nn.Linear(512, 1000)))"""


NOISE = """\
import numpy as np
from torch.utils.data import DataLoader


class Crops:
    def __init__(self):
        self.rng = np.random.default_rng()

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return self.rng.random()


crops = Crops()
loader = DataLoader(crops, batch_size=2, num_workers=2, multiprocessing_context="fork")"""
EPOCHS = "%%picklecheck\nfor epoch in range(2):\n    batches = list(loader)"


def open_a_row(notebook):
    notebook.view.get_by_role("textbox", name="Workers").fill("8")
    notebook.view.locator(".share").first.click()
    notebook.view.get_by_role("spinbutton", name="Item number").fill("400000")
    notebook.button("Open").click()
    expect(notebook.node("[400000]")).to_be_visible()
    notebook.view.get_by_role("tree").press("Enter")
    expect(notebook.node("['text']")).to_be_visible()


def find_a_layer(notebook):
    notebook.view.get_by_role("searchbox").fill("layer1.0.conv1")
    expect(notebook.view.get_by_role("region", name="Selected object")).to_contain_text("model.layer1[0].conv1")


PICTURES = [
    ("report", "Light", LOADER, None),
    ("inspector", "Dark", [LOAD, CORPUS, "%picklecheck corpus"], open_a_row),
    ("model", "Light", [LOAD, MODEL, "%picklecheck model"], find_a_layer),
    ("lanes", "Light", [LOAD, NOISE, EPOCHS], None),
]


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
            for name, theme, cells, act in PICTURES:
                notebook = Notebook(server, page, server.write(cells)).open().run()
                if act:
                    act(notebook)
                image = capture(notebook, theme)
                small = image.convert("RGB").quantize(kmeans=1, dither=Image.Dither.NONE)
                small.save(IMAGES / f"{name}-{theme.lower()}.png", optimize=True)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
