"""``%%picklecheck`` and ``%picklecheck``. Loading them does not import the engine."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from IPython.core.async_helpers import _should_be_async
from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand

from ipython_pickleviz.notebook.cells import Body, run_to_end, trim_traceback
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.session.magic_line import NAME, help_text, parse_options, split_line
from ipython_pickleviz.session.options import Settings

if TYPE_CHECKING:
    from ipython_pickleviz.session.run import Run

_CALL = f"get_ipython().run_cell_magic('{NAME}', "
_AWAITED = "--awaited "
_REPAIRED = "_picklecheck_repaired"
_FIX = re.compile(r"fix(?:\s+(\w+))?")


class Extension:
    """The magics of one shell."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.history = History.of(shell)
        self._always: tuple[Settings, str | None] | None = None
        self._watching: tuple[object, Run, str | None] | None = None
        self._explained: Settings | None = None
        """The options with which an error was last explained, until the cell has run with a repair."""
        self._verdict: Run | None = None
        """That run, until it has been shown."""

    def load(self) -> None:
        @no_var_expand
        @needs_local_scope
        def picklecheck(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
            __tracebackhide__ = True
            return self.line(line, local_ns or {}) if cell is None else self.cell(line, cell)

        picklecheck.__doc__ = f"Find what cannot be pickled, and why.\n\n{help_text()}"
        self.history.start()
        self.shell.events.register("pre_run_cell", self._before)
        self.shell.events.register("post_run_cell", self._after)
        self.shell.register_magic_function(picklecheck, "line_cell", NAME)
        self.shell.input_transformers_post.append(self._await_body)

    def unload(self) -> None:
        self._switch(None)
        self.history.stop()
        self.shell.events.unregister("pre_run_cell", self._before)
        self.shell.events.unregister("post_run_cell", self._after)
        self.shell.input_transformers_post.remove(self._await_body)
        for magics in self.shell.magics_manager.magics.values():
            magics.pop(NAME, None)

    def _await_body(self, lines: list[str]) -> list[str]:
        """IPython awaits a cell only if it sees ``await`` there, and a magic's body is a string to it."""
        if len(lines) != 1 or not lines[0].startswith(_CALL) or not self.shell.autoawait:
            return lines
        try:
            line, body = ast.literal_eval(f"({lines[0][len(_CALL) :]}")
            awaits = _should_be_async(self.shell.input_transformer_manager.transform_cell(body))
        except (SyntaxError, ValueError):
            return lines
        return [f"await {_CALL}{_AWAITED + line!r}, {body!r})\n"] if awaits else lines

    def _run(self, settings: Settings, variables: dict[str, Any] | None = None, *, at_once: bool = False) -> Run:
        from ipython_pickleviz.session.public import Report
        from ipython_pickleviz.session.run import Run

        shell, local = self.shell, variables or {}
        try:
            return Run(settings, lambda: {**shell.user_ns, **local}, Report.show, at_once=at_once)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _conclude(self, run: Run, name: str | None, *, show: bool = True) -> None:
        if name is not None:
            self.shell.user_ns[name] = run.report()
        if show:
            run.present()

    def cell(self, line: str, source: str) -> Coroutine[Any, Any, None] | None:
        __tracebackhide__ = True
        if line.startswith(_AWAITED):
            return self._cell_async(line.removeprefix(_AWAITED), source)
        if (options := parse_options(line)) is not None:
            body = Body(self.shell, source)
            if body.awaits:
                run_to_end(self.shell, self._cell_async(line, source))
                return None
            with self._watched(body, *options):
                body.run()
        return None

    async def _cell_async(self, line: str, source: str) -> None:
        __tracebackhide__ = True
        if (options := parse_options(line)) is not None:
            body = Body(self.shell, source)
            with self._watched(body, *options):
                await body.run_async()

    @contextmanager
    def _watched(self, body: Body, settings: Settings, name: str | None) -> Iterator[None]:
        __tracebackhide__ = True
        run, stop = self._run(settings), None
        run.speaks_of_batches = True
        run.start()
        try:
            yield
        except BaseException as error:
            with _harmless():
                stop = run.finish(error)
                self._conclude(run, name, show=bool(run.watcher.trials or run.watcher.notes))
            if stop is not None:
                raise stop from None
            if run.has_ended_program(error):
                return
            trim_traceback(self.shell, error, body.filename)
            raise
        with _harmless():
            run.finish()
            self._conclude(run, name)

    def line(self, line: str, local: dict[str, Any]) -> None:
        __tracebackhide__ = True
        given, source = split_line(line)
        if (options := parse_options(given)) is None:
            return
        word = re.sub(r"^fix\s+#(?=\d)", "fix ", source).partition("#")[0].strip()
        if word in ("on", "off"):
            self._switch(options if word == "on" else None)
            print(f"{NAME} is watching every cell." if word == "on" else f"{NAME} has stopped watching.")
        elif (fix := _FIX.fullmatch(word)) and word not in {*self.shell.user_ns, *local}:
            from ipython_pickleviz.session.fixing import fix_last

            try:
                fix_last(fix[1] or "all")
            except RepairConflictError as error:
                raise UsageError(f"{error}.") from None
        elif word:
            if word == "fix":
                print(f"`fix` is a variable of yours, so it is inspected. To repair, use `%{NAME} fix all`.")
            self._inspect(source, local, *options)
        else:
            self._explain(*options)

    def _inspect(self, source: str, local: dict[str, Any], settings: Settings, name: str | None) -> None:
        __tracebackhide__ = True
        from ipython_pickleviz.session.inspection import check_object, destinations

        try:
            tree = ast.parse(source, mode="eval")
        except SyntaxError as error:
            hint = "Options stand before the expression" if " -" in source else f"See `%{NAME} --help`"
            raise UsageError(f"{source!r} is not an expression ({error.msg}). {hint}.") from None
        obj = eval(compile(tree, f"<%{NAME}>", "eval"), self.shell.user_global_ns, local)
        text = ast.get_source_segment(source, tree.body) or source
        simple = isinstance(tree.body, (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Dict))
        expression = text if simple else f"({text})", True
        run = self._run(settings, None if local is self.shell.user_ns else local)
        run.inspection = True
        check_object(obj, run.watcher, expression)
        with run.watcher.contained("other destinations"):
            run.destinations, run.costs = destinations(obj, run.watcher, expression)
        run.finish()
        self._conclude(run, name)

    def _explain(self, settings: Settings, name: str | None) -> None:
        from ipython_pickleviz.boundaries.dumps import ASK
        from ipython_pickleviz.boundaries.postmortem import explain, explain_stop, is_ours_to_explain
        from ipython_pickleviz.session import helper_file

        error = getattr(sys, "last_value", None)
        verdict, self._verdict, self._explained = self._verdict, None, settings
        if error is None or vars(error).get(_REPAIRED):
            if verdict is None:
                print(f"There is no error to explain. To inspect an object, use `%{NAME} EXPRESSION`.")
            else:
                self._conclude(verdict, name)
            return
        if (report := getattr(error, "report", None)) is not None and type(error).__name__ == "PickleCheckError":
            self.shell.user_ns.update({name: report} if name else {})
            report.show(verbose=settings.verbose)
            return
        run = self._run(settings)
        run.explains_earlier_error = True
        with run.watcher.contained("the error"):
            if not run.watcher.failed(helper_file.explain(error, run.watcher) or explain(error, run.watcher)):
                explain_stop(error, run.watcher)
        if not run.watcher.trials and not run.watcher.notes and is_ours_to_explain(error):
            print(f"What the last error ({type(error).__name__}) was about cannot be found {ASK}.")
            return
        if not run.watcher.trials and not run.watcher.notes:
            print(
                f"The last error ({type(error).__name__}) did not come from pickling or from a worker. "
                f"Put %%{NAME} on its cell, or name an object: %{NAME} EXPRESSION"
            )
            return
        if not run.has_trouble_here():
            reason = f"nothing that was sent explains the last error; to watch the workers, put %%{NAME} on its cell"
            run.watcher.note("", reason, limit=True)
        run.finish()
        self._conclude(run, name)

    def _switch(self, options: tuple[Settings, str | None] | None) -> None:
        if self._watching is not None:
            self._after(None)
        self._always = None
        if options is not None:
            self._run(options[0])  # a bad baseline is refused now, and the engine is imported now
            self._always = options

    def _before(self, info: Any) -> None:
        """Watch every cell, or else the one whose error was explained and repaired, for the new verdict."""
        if self.history.is_hidden():
            return
        repaired = self.history.was_awaited() and NAME not in (info.raw_cell or "")
        options = self._always or (self._explained and repaired and (self._explained, None))
        if options and self._watching is None:
            with _harmless():
                run = self._run(options[0], at_once=self._always is not None)
                self._watching = info, run, options[1]
                run.start()

    def _after(self, result: Any) -> None:
        if self._watching is None or (result is not None and result.info is not self._watching[0]):
            return
        (_, run, name), self._watching = self._watching, None
        with _harmless():
            run.finish(None if result is None else result.error_in_exec)
            if self._always is None:
                self._explained, self._verdict = None, run
                if result is not None and result.success and (error := getattr(sys, "last_value", None)):
                    vars(error)[_REPAIRED] = True
            elif run.watcher.trials or run.watcher.notes:
                self._conclude(run, name, show=run.has_trouble_here())


@contextmanager
def _harmless() -> Iterator[None]:
    """A fault of ours costs the report, and never the cell."""
    try:
        yield
    except Exception as error:
        print(f"{NAME} could not make its report: {type(error).__name__}: {error}", file=sys.stderr)


_extensions: dict[int, Extension] = {}


def load(shell: Any) -> None:
    unload(shell)
    _extensions[id(shell)] = Extension(shell)
    _extensions[id(shell)].load()


def unload(shell: Any) -> None:
    if (extension := _extensions.pop(id(shell), None)) is not None:
        extension.unload()
