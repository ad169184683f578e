"""Run a notebook in a kernel of its own, with every cell watched."""

from __future__ import annotations

import asyncio
import base64
import dataclasses
import json
import logging
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from ipython_pickleviz import real_time
from ipython_pickleviz.command.ipynb import CodeCell, NotebookFile
from ipython_pickleviz.command.outcome import Outcome, UsageError
from ipython_pickleviz.command.output import ReportFiles
from ipython_pickleviz.command.rounds import Attempt, Made, RunError, say
from ipython_pickleviz.repair.files import replace_files, undo_files
from ipython_pickleviz.report.codec import from_json, to_json
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import Repair
from ipython_pickleviz.session.options import Settings

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LEAVE = "__import__('importlib').import_module('ipython_pickleviz.command.in_kernel').leave()"
_EXIT_SECONDS = 60
_node: Any = NotebookNode
_SILENT = logging.Logger("nbclient", logging.CRITICAL)


class _Client(NotebookClient):
    """Passes on what the cells print."""

    stdout: Any = None
    has_package = False
    """Whether the kernel has answered. Until then no cell has run, so there is nothing to wait for."""
    traceback = ""
    """Of the last error, as the kernel has formatted it."""

    def process_message(self, message: Any, *args: Any) -> Any:
        self._pass_on(message)
        return super().process_message(message, *args) if message["msg_type"] == "status" else None

    def _pass_on(self, message: Any) -> None:
        content = message["content"]
        if message["msg_type"] == "stream":
            stream = self.stdout if content["name"] == "stdout" else sys.stderr
            text = content["text"] if stream.isatty() else _COLOURS.sub("", content["text"])  # A kernel forces colours.
            print(legible(text, stream), end="", file=stream, flush=True)
        elif message["msg_type"] == "error":
            self.traceback = _COLOURS.sub("", "\n".join(content["traceback"])).strip()

    def run(self, cell: CodeCell) -> None:
        assert self.kc is not None
        self.nb.cells = [_node(cell_type="code", source=cell.source, metadata=_node(tags=cell.tags), outputs=[])]
        self.kc.session.metadata, self.traceback = {"cellId": cell.key}, ""
        try:
            self.execute_cell(self.nb.cells[0], 0)
        finally:
            self.kc.session.metadata = {}

    def ask(self, action: str, **details: object) -> Any:
        """Call the bridge, as the extension does."""
        assert self.kc is not None
        request = json.dumps({"action": action, **details}, default=str)
        wanted = {"value": f"__import__('ipython_pickleviz.bridge').bridge.handle({request!r})"}
        reply: Any = self.wait_for_reply(self.kc.execute("", silent=True, user_expressions=wanted))
        value = reply["content"]["user_expressions"]["value"]
        if value["status"] != "ok":
            raise UsageError(f"the kernel {self.kernel_name!r} needs ipython-pickleviz too ({value['evalue']})")
        self.has_package = True
        answer = json.loads(base64.b64decode(value["data"]["text/plain"][1:-1]))
        if "error" in answer:
            raise RepairConflictError(answer["error"].rstrip("."))
        return answer["result"]

    @contextmanager
    def ending_in_order(self) -> Iterator[None]:
        """Afterwards, let the kernel exit by itself, and kill only what is left of it and of its workers."""
        manager: Any = self.km
        try:
            yield
        except KeyboardInterrupt:
            self._abandon_cell()
            run_sync(manager.interrupt_kernel)()
            raise
        finally:
            try:
                self._wait_for_exit(manager)
            finally:
                run_sync(manager.shutdown_kernel)(now=True)

    def _abandon_cell(self) -> None:
        """nbclient's tasks would go on reading the kernel's messages, or raise the interrupt a second time."""
        if self.task_poll_for_reply is not None:
            loop = self.task_poll_for_reply.get_loop()
            tasks = asyncio.all_tasks(loop)
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.gather(self.task_poll_for_reply, *tasks, return_exceptions=True))

    def _wait_for_exit(self, manager: Any) -> None:
        kernel: Any = self.kc
        deadline = real_time.monotonic() + _EXIT_SECONDS
        while self.has_package and run_sync(manager.is_alive)():
            if real_time.monotonic() > deadline:
                say(f"the kernel was killed, because it had not exited after {_EXIT_SECONDS} s.")
                return
            kernel.execute(_LEAVE, silent=True)  # repeated, since a kernel drops the requests behind a failed cell
            with suppress(Empty):
                while real_time.monotonic() < deadline:
                    self._pass_on(run_sync(kernel.get_iopub_msg)(timeout=0.2))


@dataclasses.dataclass
class Notebook:
    path: Path
    settings: Settings
    kernel: str | None
    stdout: Any
    files: ReportFiles

    @contextmanager
    def __call__(self, *, safe_only: bool, start_by: str = "") -> Iterator[Attempt]:
        """The kernel lives on meanwhile, so that Apply can compare the data in it."""
        file = NotebookFile(self.path)
        document = _node(cells=[], metadata=_node(), nbformat=4, nbformat_minor=4)
        client = _Client(document, kernel_name=_installed(self.kernel or file.kernel), timeout=None, log=_SILENT)
        client.stdout, client.shutdown_kernel = self.stdout, "immediate"
        options = {"cwd": str(self.path.absolute().parent), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        client.reset_execution_trackers()
        with ExitStack() as stack:
            try:
                stack.enter_context(client.setup_kernel(**options))
            except (OSError, RuntimeError) as error:
                raise UsageError(f"the kernel {client.kernel_name!r} does not start: {error}") from None
            stack.enter_context(client.ending_in_order())
            outcome = self._run(client, file, safe_only=safe_only)
            yield Attempt(outcome, partial(_apply, client, file), partial(_cells_edited, file))

    def _run(self, client: _Client, file: NotebookFile, *, safe_only: bool) -> Outcome:
        try:
            settings = dataclasses.asdict(self.settings)
            client.ask("watch", settings=settings, safe_only=safe_only, files=[self.files.json, self.files.html])
            failure = next(filter(None, (_failure(client, cell) for cell in file.cells)), "")
            outcome = from_json(Outcome, client.ask("report", status=1 if failure else 0))
        except RepairConflictError as error:
            raise UsageError(f"in the kernel: {error}") from None
        if outcome.status and failure != "PickleCheckError":
            print(legible(failure, sys.stderr), file=sys.stderr)
        return dataclasses.replace(outcome, lines=tuple(re.findall(r"^-+> +\d+ +(.+)", failure, re.MULTILINE)))


def _installed(name: str) -> str:
    kernels = KernelSpecManager()
    try:
        language = kernels.get_kernel_spec(name).language
    except NoSuchKernel:
        others = ", ".join(sorted(kernels.find_kernel_specs()))
        hint = f"choose one with --kernel: {others}" if others else "pip install ipykernel"
        raise UsageError(f"the kernel {name!r} is not installed; {hint}") from None
    if language.lower() != "python":
        raise UsageError(f"the kernel {name!r} runs {language}, and not Python")
    return name


def _failure(client: _Client, cell: CodeCell) -> str:
    try:
        client.run(cell)
    except CellExecutionError as error:
        if error.ename == "PickleCheckError":
            return error.ename
        traceback = client.traceback or f"{error.ename}: {error.evalue}"  # rich displays its own, and sends none
        return f"{cell.key.capitalize()} has failed:\n{traceback}\n"
    except DeadKernelError:
        raise RunError(f"the kernel died in {cell.key}") from None
    return ""


def _cells_edited(file: NotebookFile, repair: Repair) -> dict[Path, tuple[bytes | None, bytes]]:
    sources = {cell.key: cell.source for cell in file.cells}
    if any(sources.get(edit.id) != edit.before for edit in repair.cells):
        raise RepairConflictError("it edits code that is no cell of the file, such as one that a magic has run")
    edited = file.edited({edit.id: edit.after for edit in repair.cells})
    return {file.path.absolute(): (file.data, edited)} if repair.cells else {}


def _apply(client: _Client, file: NotebookFile, repair: Repair) -> Made:
    changes = _cells_edited(file, repair)
    result = client.ask("repair", edits=to_json(repair))
    try:
        replace_files(changes)
    except RepairConflictError:
        undo_files(result["receipt"])
        raise

    def undo() -> None:
        replace_files({path: (after, before) for path, (before, after) in changes.items()})
        undo_files(result["receipt"])

    return Made(undo, f"Verified. {result['compared']}" if result["verified"] else result["compared"])
