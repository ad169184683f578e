"""More separate tensors than there are file descriptors for."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import tensors
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by


def _message(problem: Problem) -> str:
    details = problem.culprit.details
    return (
        f"{details.count:,} separate tensors are sent here, each as an open file (a file descriptor), and there is "
        f"room for {details.limit:,}."
    )


RULE = Rule(
    id="too-many-tensors",
    title="Too many separate tensors",
    headline=PICKLING_FAILS,
    explanation=(
        "On Linux each tensor that goes to a starting worker takes a file descriptor. A fork server accepts 245 of "
        "them for a DataLoader's worker, and any process only as many as `ulimit -n` allows."
    ),
    symptoms=(
        "ValueError: too many fds",
        "OSError: [Errno 24] Too many open files",
        "unable to open shared memory object",
    ),
    advice=(
        'Call `torch.multiprocessing.set_sharing_strategy("file_system")` before the workers start. If the tensors '
        "are rows of data, you can also stack them into one and index it, or keep them as NumPy arrays."
    ),
    recognise=caused_by("too-many-tensors"),
    message=_message,
    fixes=(tensors.share_by_file,),
)
