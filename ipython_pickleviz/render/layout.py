"""Run the Graphviz inside pygraphviz.

It gets a process of its own: its font libraries print warnings and start threads, and neither belongs in a kernel that
goes on to fork workers.
"""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SECONDS = 20
_PROGRAM = """
import os, sys
sys.path += [sys.argv[1], os.path.join(sys.argv[1], "pygraphviz")]

def directly(file):
    import _graphviz as gv
    graph, context = gv.agread(file, None), gv.gvContextWithBuiltins()
    if gv.gvLayout(context, graph, b"dot"):
        raise ValueError("no layout")
    return gv.gvRenderData(context, graph, b"svg")[1]

def publicly(file):
    import pygraphviz
    return pygraphviz.AGraph(string=file.read().decode()).draw(format="svg", prog="dot")

def works(draw):
    reader, writer = os.pipe()
    os.write(writer, b"digraph { fonts }")
    os.close(writer)
    try:
        return b"<svg" in draw(open(reader, "rb"))
    except Exception:
        return False

ways = [directly, publicly] if sys.platform == "linux" else [publicly]
sys.stdout.buffer.write(next(filter(works, ways), publicly)(sys.stdin.buffer))
sys.stdout.flush()
os._exit(0)
"""
"""pygraphviz's private, compiled part starts in under half the time of the package. ``works`` also loads the fonts."""
_ready: dict[str, str] = {}


class LayoutError(RuntimeError):
    """The graph could not be laid out."""


@contextmanager
def _started() -> Iterator[subprocess.Popen[bytes]]:
    spec = importlib.util.find_spec("pygraphviz")
    if spec is None or spec.origin is None:
        raise LayoutError("pygraphviz is not installed")
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, str(Path(spec.origin).parent.parent)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def _finish(process: subprocess.Popen[bytes], source: str) -> str:
    svg, errors = process.communicate(source.encode(), timeout=_SECONDS)
    if process.returncode or b"<svg" not in svg:
        raise LayoutError(f"Graphviz failed: {errors.decode(errors='replace').strip()[-300:]}")
    return svg.decode(errors="replace")


def lay_out(source: str) -> str:
    """The SVG for DOT source. Raises ``LayoutError``."""
    if svg := _ready.pop(source, ""):
        return svg
    try:
        with _started() as process:
            return _finish(process, source)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LayoutError(f"Graphviz did not run: {type(error).__name__}") from error


@contextmanager
def ahead() -> Iterator[Callable[[str], None]]:
    """Have Graphviz start meanwhile, which takes longer than a layout. What it is given, ``lay_out`` finds done."""
    with ExitStack() as stack:
        process = None
        with suppress(Exception):  # `lay_out` tries again, and says what is wrong
            process = stack.enter_context(_started())

        def give(source: str) -> None:
            _ready.clear()
            if process is not None:
                _ready[source] = _finish(process, source)

        yield give
