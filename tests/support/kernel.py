"""A real Jupyter kernel in a folder of its own."""

import base64
import json
import os
import queue
import re
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from ipython_pickleviz.report.model import MIME_TYPE

ANSI = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Run:
    """What one cell did."""

    stdout: str = ""
    stderr: str = ""
    error: str = ""
    traceback: str = ""
    status: str = ""
    displays: list = field(default_factory=list)
    results: list = field(default_factory=list)
    payload: list = field(default_factory=list)
    failed_at: float = 0.0
    """When its error arrived, by `time.perf_counter`."""

    @property
    def reports(self):
        return [bundle[MIME_TYPE] for bundle in self.displays + self.results if MIME_TYPE in bundle]

    @property
    def report(self):
        assert len(self.reports) == 1, self
        return self.reports[0]


class Kernel:
    def __init__(self, folder, env=None):
        self.folder = folder
        self.widgets = {}
        """The state of each widget, by its model id, as a front end would hold it."""
        by_file = len(str(folder)) < 90 and sys.platform != "win32"
        self.manager = KernelManager(transport="ipc", ip=str(folder / ".k")) if by_file else KernelManager()
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        own = {"HF_DATASETS_CACHE": str(folder / ".hf"), "IPYTHONDIR": str(folder / ".ipy")}
        own["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.manager.start_kernel(cwd=str(folder), env={**os.environ, **own, **(env or {})}, **quiet)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code, cell_id=None, interrupt_on=None, timeout=240, metadata=None, **fields):
        """Run a cell as JupyterLab does. `interrupt_on` is a text: once the cell prints it, press stop."""
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False, "allow_stdin": False}
        metadata = {"cellId": cell_id or str(uuid.uuid4())} if metadata is None else metadata
        request = self.client.session.msg("execute_request", content | fields, metadata=metadata)
        self.client.shell_channel.send(request)
        sent, run, shown = request["header"]["msg_id"], Run(), {}
        deadline = time.monotonic() + timeout
        while True:
            assert time.monotonic() < deadline, f"the cell hangs: {run}"
            try:
                message = self.client.get_iopub_msg(timeout=1)
            except queue.Empty:
                assert self.manager.is_alive(), f"the kernel died: {run}"
                continue
            self._note_widget(message)
            if message["parent_header"].get("msg_id") == sent and self._take(run, shown, message):
                break
            if interrupt_on and interrupt_on in run.stdout:
                interrupt_on = None
                time.sleep(0.5)
                self.manager.interrupt_kernel()
        while (reply := self.client.get_shell_msg(timeout=60))["parent_header"].get("msg_id") != sent:
            pass
        run.status, run.payload = reply["content"]["status"], reply["content"].get("payload", [])
        return run

    def _note_widget(self, message):
        if message["msg_type"] in ("comm_open", "comm_msg"):
            content = message["content"]
            self.widgets.setdefault(content["comm_id"], {}).update(content["data"].get("state", {}))

    def click(self, model_id, **request):
        """Send what a widget's button sends, and return the answer."""
        data = {"method": "custom", "content": {**request, "id": "click"}}
        self.client.shell_channel.send(self.client.session.msg("comm_msg", {"comm_id": model_id, "data": data}))
        while True:
            self._note_widget(message := self.client.get_iopub_msg(timeout=240))
            if message["msg_type"] == "comm_msg" and message["content"]["data"].get("method") == "custom":
                return message["content"]["data"]["content"]

    @staticmethod
    def _take(run, shown, message):
        content = message["content"]
        display_id = content.get("transient", {}).get("display_id")
        match message["msg_type"]:
            case "stream":
                setattr(run, content["name"], getattr(run, content["name"]) + ANSI.sub("", content["text"]))
            case "error":
                run.failed_at = time.perf_counter()
                run.error = f"{content['ename']}: {content['evalue']}"
                run.traceback += ANSI.sub("", "\n".join(content["traceback"]))
            case "display_data":
                shown[display_id] = len(run.displays)
                run.displays.append(content["data"])
            case "update_display_data" if display_id in shown:
                run.displays[shown[display_id]] = content["data"]
            case "execute_result":
                run.results.append(content["data"])
            case "status":
                return content["execution_state"] == "idle"
        return False

    def ok(self, code, **options):
        """Run a cell that must not raise."""
        run = self.run(code, **options)
        assert not run.error, run.traceback
        return run

    def ask(self, action, **details):
        """Call the bridge, silently, as the extension does."""
        request = json.dumps({"action": action, **details})
        wanted = {"value": f"__import__('ipython_pickleviz.bridge').bridge.handle({request!r})"}
        reply = self.client.execute_interactive("", silent=True, user_expressions=wanted, timeout=400)
        value = reply["content"]["user_expressions"]["value"]
        assert value["status"] == "ok", value
        return json.loads(base64.b64decode(value["data"]["text/plain"][1:-1]))

    def value(self, expression):
        """Evaluate an expression whose value JSON can hold."""
        return json.loads(self.ok(f"print(__import__('json').dumps({expression}))").stdout)
