"""An open handle that forked workers share."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import inside, rebuild
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.open_handle import is_handle
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, library_owner, outermost, short_type


def _recognise(culprit: Culprit) -> int | None:
    if culprit.cause != "shared-handle":
        return None
    at = outermost(culprit, is_handle)
    return library_owner(culprit, len(culprit.chain) - 1 if at is None else at)


def _message(problem: Problem) -> str:
    if problem.site.target == "forkserver":
        return (
            f"The fork server opens this {short_type(problem.blamed)} once, as it imports your code, so all workers "
            "share its position or its connection, and reads can return the wrong data."
        )
    return (
        f"Every forked worker inherits this open {short_type(problem.blamed)}, and shares its position or its "
        "connection with the others, so reads can return the wrong data."
    )


RULE = Rule(
    id="shared-handle",
    title="Forked workers share one open file or connection",
    headline=NOT_THE_SAME,
    explanation=(
        "Fork pickles nothing, so an open file or connection gets into every worker. But they all share one position "
        "in the file, or one stream, with each other and with the parent. The result is garbled data or errors that "
        "come and go. Under forkserver, the same holds for what is opened at the top of the script, or of a module "
        "that it imports there: Python 3.14 imports the script once, and forks each worker from that process. Memory "
        "maps, loggers and files that are open for appending are safe, and are not reported."
    ),
    symptoms=(
        "zipfile.BadZipFile: Bad CRC-32",
        "zlib.error: Error -3 while decompressing data",
        "OSError: Can't read data",
        "sqlite3.DatabaseError: database disk image is malformed",
        "SSL error: decryption failed or bad record mac",
    ),
    advice=(
        "Open it in each worker, when it is first needed there: remember `os.getpid()` when you open it, and open it "
        "again when that has changed."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(rebuild.rebuild_attribute, inside.move_inside),
    whole=True,
)
