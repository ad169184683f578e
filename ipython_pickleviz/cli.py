"""The ``picklecheck`` command: run a program unchanged, report on all that crosses, and repair it if asked."""

from __future__ import annotations

import argparse
import json
import os
import sys
import types
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ipython_pickleviz.api import Report
from ipython_pickleviz.command import closing, output, rounds, script
from ipython_pickleviz.command.arguments import check_usage, is_notebook, make_parser, parse
from ipython_pickleviz.command.following import Follower
from ipython_pickleviz.command.outcome import Outcome
from ipython_pickleviz.command.output import ReportFiles
from ipython_pickleviz.command.patch import patch
from ipython_pickleviz.command.relaying import Relay
from ipython_pickleviz.command.termination import Termination
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.report.errors import PickleCheckError, RepairConflictError
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.session.namesakes import prefer_modules_in
from ipython_pickleviz.session.options import Settings
from ipython_pickleviz.session.ranks import as_rank
from ipython_pickleviz.session.run import Run
from ipython_pickleviz.session.shortened import warning_about_writes
from ipython_pickleviz.session.stragglers import leave_stragglers_behind


def main(argv: Sequence[str] | None = None) -> int:
    parser, argv = make_parser(), sys.argv[1:] if argv is None else argv
    arguments, program = parse(parser, argv)
    try:
        if arguments.rank_of:
            return _as_rank(program, arguments.rank_of)
        check_usage(arguments, program)
        in_process = not is_notebook(program) and (arguments.round or not (arguments.fix or arguments.diff))
        path = sys.path[0]
        folder = Path(program[0]).parent if is_notebook(program) else script.prepare(program)
        sys.path[0] = path  # the program's modules may be named like those that we have yet to import
        settings = Settings.parsed(arguments, folder, Path.cwd())
        if settings.batches and not arguments.round:
            rounds.say(warning_about_writes(settings.batches))
        if not in_process:
            return _from_outside(arguments, argv, program, settings)
        module = types.ModuleType("__main__")
        show = (lambda _: None) if arguments.round else arguments.fix_command.show
        is_forced = arguments.start_by not in (None, rounds.OWN_METHOD)
        if is_forced:
            script.start_workers_by(arguments.start_by)
        # The first run of `--fix` compares the target's workers, if `--compare` asks for that.
        for_fix = arguments.fix and bool(arguments.start_by or not settings.compare)
        past_loaders = bool(arguments.round) and not is_forced
        main_module = weakref.ref(module)  # At exit, Python frees the script's objects first only if nothing holds it.
        run = Run(settings, lambda: vars(main_module()), show, past_loaders=past_loaders, for_fix=for_fix)
    except ValueError as error:
        parser.exit(2, legible(f"picklecheck: error: {error}\n", sys.stderr))
    return _in_process(arguments, program, run, module)


def _execute(program: list[str], module: types.ModuleType) -> BaseException | None:
    script.prepare(program)
    prefer_modules_in(sys.path[0])
    return script.execute(program, module)


def _as_rank(program: list[str], folder: str) -> int:
    try:
        with as_rank(int(os.environ.get("LOCAL_RANK", 0)), folder, Run):
            if (raised := _execute(program, types.ModuleType("__main__"))) is not None:
                raise raised
    except PickleCheckError:  # the first rank reports it
        return 1
    except BaseException as error:
        return script.status_of(error)
    return 0


def _in_process(arguments: argparse.Namespace, program: list[str], run: Run, module: types.ModuleType) -> int:
    pid, files = os.getpid(), ReportFiles(arguments.json, arguments.html)
    run.safe_only, run.follower = arguments.safe_only, Follower(files, is_round_of_fix=arguments.fix)
    termination = Termination(run, files)
    termination.start()
    run.start()
    raised = _execute(program, module)
    if os.getpid() != pid:  # the program has forked, and this is the child's end
        return script.status_of(raised)
    with termination.ending():
        stop = run.finish(raised)
        if was_ended := run.has_ended_program(raised):
            raised = None
        outcome = Outcome.of(run, raised, script.status_of(raised) if stop is None else 1)
        if arguments.round:
            Path(arguments.round).write_text(json.dumps(to_json(outcome)), encoding="utf-8")
            status = outcome.status
        else:
            run.present()
            status = outcome.exit_status(strict=run.settings.strict, exit_zero=arguments.exit_zero)
            status = _saved(files, run.report(), status)
    if was_ended:  # The program has not got to the lines that end its threads.
        leave_stragglers_behind(status)
    return status


def _from_outside(arguments: argparse.Namespace, argv: Sequence[str], words: list[str], settings: Settings) -> int:
    """A notebook, and any program that is repaired, runs in another process."""
    stdout = sys.stderr if arguments.diff else sys.stdout
    files = ReportFiles(arguments.json, arguments.html)
    program: rounds.Program = rounds.Script(argv, output.STDERR if arguments.diff else None)
    if is_notebook(words):
        from ipython_pickleviz.command.notebook import Notebook

        program = Notebook(Path(words[0]), settings, arguments.kernel, stdout, files)
    relay = Relay(program)
    with relay.listening():
        fixer = rounds.Fixer(relay, not arguments.review, settings.target, is_script=not is_notebook(words))
        return _run_and_repair(arguments, fixer, settings, files)


def _run_and_repair(arguments: argparse.Namespace, fixer: rounds.Fixer, settings: Settings, files: ReportFiles) -> int:
    try:
        if arguments.fix:
            outcome, changes = fixer.run(), fixer.changes
        else:
            with fixer.program(safe_only=False) as attempt:
                outcome, repair = attempt.outcome, attempt.outcome.data.repair
                changes = attempt.changes(repair) if repair and arguments.diff else {}
    except (rounds.RunError, RepairConflictError) as error:
        rounds.say(f"{error}.")
        return 1
    except KeyboardInterrupt:
        return 130
    is_in_last_line = outcome.data.compared in fixer.compared
    arguments.fix_command.show(Report(replace(outcome.data, compared="") if is_in_last_line else outcome.data))
    is_clean = outcome.is_clean(strict=settings.strict)
    if arguments.fix:
        edited = ", ".join(map(rounds.near, changes)) or "no file"
        left = closing.what_is_left(outcome, strict=settings.strict)
        rounds.say(f"edited {edited}. {left} {closing.what_was_compared(fixer.compared)}")
    elif changes:
        rounds.say("this patch has not been run. `--fix --review` applies it, runs it and compares the workers' data.")
    if arguments.diff:
        sys.stdout.buffer.write(patch(changes))
        sys.stdout.flush()
    status = outcome.exit_status(strict=settings.strict, exit_zero=arguments.exit_zero)
    return _saved(files, Report(outcome.data), status or int(arguments.fix and not is_clean))


def _saved(files: ReportFiles, report: Report, status: int) -> int:
    return status if files.save(report) else status or 2
