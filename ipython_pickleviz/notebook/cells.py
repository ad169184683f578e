"""Run a magic's body as IPython would run a cell, but let its errors through."""

from __future__ import annotations

import ast
import inspect
import io
import sys
import tokenize
import traceback
from collections.abc import Callable, Coroutine
from types import CodeType, TracebackType
from typing import Any

from ipython_pickleviz.notebook.history import History


class Body:
    """Raises ``SyntaxError`` for a body that does not parse."""

    def __init__(self, shell: Any, source: str) -> None:
        self._shell = shell
        try:
            self._read(source)
        except SyntaxError as error:
            _show_instead(shell, error, lambda *_, **__: shell.showsyntaxerror())  # which lists no frames
            raise

    def _read(self, source: str) -> None:
        shell = self._shell
        # The magic's own line and any blank ones count, so that tracebacks have the numbers that the editor shows.
        blank = source[: len(source) - len(source.lstrip())].count("\n")
        python = "\n" * (1 + blank) + shell.transform_cell(source).lstrip("\n")
        count = len(shell.history_manager.input_hist_raw) - 1 if shell.history_manager else shell.execution_count
        self.filename: str = shell.compile.cache(python, count, raw_code=f"#picklecheck\n{source}")
        History.of(shell).note_body(self.filename, source)
        with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0):
            tree = shell.transform_ast(shell.compile.ast_parse(python, filename=self.filename))
            self._codes = self._compile(tree.body, quiet=_ends_with_semicolon(python))

    def _compile(self, nodes: list[ast.stmt], *, quiet: bool) -> list[CodeType]:
        mode = "none" if quiet else self._shell.ast_node_interactivity
        last = nodes[-1] if nodes else None
        if mode == "last_expr_or_assign" and isinstance(last, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            targets = last.targets if isinstance(last, ast.Assign) else [last.target]
            if len(targets) == 1 and isinstance(targets[0], ast.Name):
                last = ast.fix_missing_locations(ast.Expr(ast.Name(targets[0].id, ast.Load())))
                nodes = [*nodes, last]
        codes = []
        for node in nodes:
            shown = mode == "all" or (
                node is last and mode != "none" and (mode == "last" or isinstance(node, ast.Expr))
            )
            tree = ast.Interactive([node]) if shown else ast.Module([node], [])
            codes.append(self._shell.compile(tree, self.filename, "single" if shown else "exec"))
        return codes

    @property
    def awaits(self) -> bool:
        return any(code.co_flags & inspect.CO_COROUTINE for code in self._codes)

    def run(self) -> None:
        __tracebackhide__ = True
        for code in self._codes:
            exec(code, self._shell.user_global_ns, self._shell.user_ns)

    async def run_async(self) -> None:
        __tracebackhide__ = True
        for code in self._codes:
            result = eval(code, self._shell.user_global_ns, self._shell.user_ns)
            if code.co_flags & inspect.CO_COROUTINE:
                await result


def _ends_with_semicolon(python: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(python).readline)
    words = [token.string for token in tokens if token.type != tokenize.COMMENT and token.string.strip()]
    return words[-1:] == [";"]


def run_to_end(shell: Any, coroutine: Coroutine[Any, Any, None]) -> None:
    """For an awaiting body that reached the magic with nobody to await it, as through ``run_cell_magic``."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        shell.loop_runner(coroutine)
        return
    coroutine.close()
    raise RuntimeError("a cell that uses `await` must have %%picklecheck on its first line")


def trim_traceback(shell: Any, error: BaseException, filename: str) -> None:
    """Have IPython show this error from the body's own frame on, as it would without the magic."""
    start: TracebackType | None = error.__traceback__
    while start and start.tb_next and start.tb_next.tb_frame.f_code.co_filename != filename:
        start = start.tb_next
    if start is None or start.tb_next is None:
        return
    original = shell.showtraceback

    def show(*args: Any, **kwargs: Any) -> None:
        if isinstance(error, SyntaxError):  # IPython would list every frame of this kind, whatever it is given
            kind, _, _ = shell._get_exc_info()
            lines = shell.SyntaxTB.structured_traceback(kind, error, traceback.extract_tb(start.tb_next))
            shell._showtraceback(kind, error, lines)
        else:  # IPython drops the first frame, which is ours
            original((type(error), error.with_traceback(start), start), *args, **kwargs)

    _show_instead(shell, error, show)


def _show_instead(shell: Any, error: BaseException, show: Callable[..., None]) -> None:
    """Have ``show`` called when IPython comes to show the traceback of this error."""
    before, original = vars(shell).get("showtraceback"), shell.showtraceback

    def restore() -> None:
        if vars(shell).get("showtraceback") is showtraceback:
            del shell.showtraceback
            if before is not None:
                shell.showtraceback = before
            shell.events.unregister("post_execute", restore)

    def showtraceback(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> Any:
        restore()
        if exc_tuple is None and sys.exc_info()[1] is error:
            return show(*args, **kwargs)
        return original(exc_tuple, *args, **kwargs)

    shell.showtraceback = showtraceback
    shell.events.register("post_execute", restore)
