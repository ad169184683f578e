"""A real Jupyter server, and the notebooks that a browser opens on it."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from ipython_pickleviz.report.codec import to_json

PREBUILT = Path(__file__).parents[2] / "labextension" / "prebuilt"
PANEL = "window.jupyterapp.shell.currentWidget"
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


class Server:
    """Serves JupyterLab and Notebook, with the extension as it is built in this checkout."""

    def __init__(self, home):
        self.home, self.root, self.token = home, home / "notebooks", secrets.token_hex(16)
        self.root.mkdir()
        (home / "data/labextensions").mkdir(parents=True)
        (home / "data/labextensions/ipython-pickleviz").symlink_to(PREBUILT)
        for name, values in SETTINGS.items():
            path = home / "config/lab/user-settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        folders = {
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "JUPYTER_PATH": "data",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "IPYTHONDIR": "ipython",
            "HF_DATASETS_CACHE": "datasets",
        }
        env = {**os.environ, **{name: str(home / folder) for name, folder in folders.items()}}
        options = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            f"--IdentityProvider.token={self.token}",
            f"--ServerApp.root_dir={self.root}",
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.news_url=None",
            "--JupyterNotebookApp.expose_app_in_browser=True",
        ]
        with (home / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                env={**env, "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"},
                stdout=log,
                stderr=log,
            )
        self.url = self._wait_for_address()

    def _wait_for_address(self):
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            for info in (self.home / "runtime").glob("jpserver-*.json"):
                if text := info.read_text():
                    return json.loads(text)["url"]
        self.stop()
        raise AssertionError((self.home / "server.log").read_text())

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def api(self, path, method="GET"):
        request = urllib.request.Request(f"{self.url}api/{path}?token={self.token}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")

    def stop_kernel(self, path):
        for session in self.api("sessions"):
            if session["path"] == path:
                self.api(f"sessions/{session['id']}", "DELETE")

    def write(self, cells):
        """Put a notebook in a folder of its own, and return its path on the server."""
        path = f"{secrets.token_hex(4)}/train.ipynb"
        (self.root / path).parent.mkdir()
        nodes = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(cells=nodes, metadata={"kernelspec": kernel}), self.root / path)
        return path

    def visit(self, page, route=None):
        page.goto(f"{self.url}{route or f'lab/workspaces/{secrets.token_hex(4)}'}?token={self.token}")
        page.wait_for_function("window.jupyterapp")
        page.evaluate("window.jupyterapp.restored")
        if route is None:
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)

    @contextmanager
    def extension_disabled(self):
        path = self.home / "config/labconfig/page_config.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"disabledExtensions": {"ipython-pickleviz": True}}))
        try:
            yield
        finally:
            path.unlink()


class Notebook:
    """One notebook in one page."""

    def __init__(self, server, page, path):
        self.server, self.page, self.path = server, page, path
        self.folder = (server.root / path).parent

    def command(self, name, **args):
        self.page.evaluate("async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, args])

    def open(self, kernel=True):
        preference = {} if kernel else {"kernelPreference": {"shouldStart": False, "canStart": False}}
        self.command("docmanager:open", path=self.path, **preference)
        return self.ready(kernel)

    def ready(self, kernel=True):
        self.page.wait_for_function(f"path => {PANEL}?.context?.path === path && {PANEL}.isRevealed", arg=self.path)
        self.panel = self.page.locator(f"[id='{self.page.evaluate(f'{PANEL}.id')}'].jp-NotebookPanel")
        self.bar = self.panel.locator(".pickleviz-bar")
        if kernel:
            self.page.wait_for_function(f"{PANEL}.sessionContext.session?.kernel?.status === 'idle'")
        return self

    def close(self):
        self.page.evaluate(
            "path => [...jupyterapp.shell.widgets('main')].find(w => w.context?.path === path)?.dispose()", self.path
        )

    def reopen(self, kernel=True):
        """Come back another day."""
        self.save()
        self.close()
        self.server.stop_kernel(self.path)
        return self.open(kernel)

    def save(self):
        self.page.evaluate(f"{PANEL}.context.save()")
        return nbformat.read(self.server.root / self.path, 4)

    def select(self, index):
        self.page.evaluate(f"index => {{ {PANEL}.content.activeCellIndex = index }}", index)

    def run(self, *indices):
        for index in indices or range(len(self.sources)):
            self.select(index)
            self.command("notebook:run-cell")
        return self

    def edit(self, index, source):
        self.page.evaluate(f"([i, text]) => {PANEL}.model.cells.get(i).sharedModel.setSource(text)", [index, source])

    def insert(self, index, source):
        script = f"([i, source]) => void {PANEL}.model.sharedModel.insertCell(i, {{cell_type: 'code', source}})"
        self.page.evaluate(script, [index, source])

    def delete(self, index):
        self.page.evaluate(f"i => {PANEL}.model.sharedModel.deleteCell(i)", index)

    def restart_and_run_all(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        self.ready().command("notebook:run-all-cells")
        assert not [output for cell in self.cells for output in cell["outputs"] if "ename" in output], self.cells

    @property
    def cells(self):
        return self.page.evaluate(f"{PANEL}.model.toJSON().cells")

    @property
    def sources(self):
        return [cell["source"] for cell in self.cells]

    def printed(self, index):
        outputs = self.cells[index]["outputs"]
        return "".join(output["text"] for output in outputs if output.get("name") == "stdout")

    @property
    def view(self):
        return self.panel.locator(".pickleviz-view").last

    def button(self, name):
        return self.view.get_by_role("button", name=name, exact=True)

    def node(self, name):
        return self.view.get_by_role("treeitem", name=name)

    def apply_all(self):
        """Press the button of the last report, and see the repair through to a check that passes."""
        self.button("Apply all").click()
        expect(self.bar.get_by_role("button", name="Undo")).to_be_visible()
        assert "without error" in self.bar.inner_text(), self.cells
        expect(self.view).to_contain_text(re.compile("Pickles fine|Works here"))

    def undo(self, outcome="Repair undone"):
        self.bar.get_by_role("button", name="Undo").click()
        expect(self.bar).to_contain_text(outcome)


def showing(data, **changes):
    """Source of a cell that displays a report built by hand."""
    return (
        "from ipython_pickleviz.render.bundle import show\n"
        "from ipython_pickleviz.report.codec import ReportData, from_json\n"
        f"show(from_json(ReportData, { ({**to_json(data), **changes})!r}))"
    )
