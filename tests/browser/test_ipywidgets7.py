"""The widget under ipywidgets 7, as Colab has it, in the classic Notebook. `nox -s colab` has that stack."""

import os
import re
import secrets
import subprocess
import sys
import time
from importlib.metadata import version

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.notebooks import POOL
from tests.browser.widget import apply_in_widget

pytestmark = pytest.mark.skipif(not version("notebook").startswith("6."), reason="needs the stack of `nox -s colab`")


@pytest.fixture
def address(tmp_path):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = list(map(nbformat.v4.new_code_cell, POOL))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "train.ipynb")
    homes = {name: str(tmp_path / ".home") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")}
    token, log_file = secrets.token_hex(16), tmp_path / "server.log"
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--NotebookApp.token={token}"]
    with log_file.open("w") as log:
        command = [sys.executable, "-m", "notebook", *options]
        server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes, stdout=log, stderr=log)
    try:
        while not (found := re.search(r"http://127.0.0.1:\d+/", log_file.read_text())):
            assert server.poll() is None, log_file.read_text()
            time.sleep(0.2)
        yield f"{found[0]}notebooks/train.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(60)


def test_the_widget_explores_and_applies(address, spare_page, tmp_path):
    assert version("ipywidgets").startswith("7.")
    page = spare_page
    page.goto(address)
    page.wait_for_function("!!window.Jupyter?.notebook?.kernel?.comm_manager.targets['jupyter.widget']")
    page.wait_for_function("Jupyter.notebook.kernel.is_connected() && Jupyter.notebook.kernel.info_reply.status")
    page.evaluate("Jupyter.notebook.execute_all_cells()")
    view = page.locator(".pickleviz-view").last
    view.get_by_role("treeitem", name="function square").click()
    expect(view.get_by_role("region", name="Selected object")).to_contain_text("__main__")
    apply_in_widget(view, tmp_path)

    view.get_by_role("button", name="Apply all").click()
    expect(view.get_by_role("region", name="Repair").get_by_role("status")).to_contain_text("Repair applied")
    page.screenshot(path=tmp_path / "applied.png")
    view.get_by_role("button", name="Copy In [3]").click()
    page.evaluate("async () => Jupyter.notebook.get_cell(2).set_text(await navigator.clipboard.readText())")
    page.evaluate("Jupyter.notebook.execute_cells([2])")
    expect(page.locator(".output_stdout")).to_have_text("[1, 4, 9]")
    expect(page.locator(".code_cell").last).to_contain_text("· Verified")
