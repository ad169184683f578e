"""A tensor on a GPU that a worker cannot be given, or cannot use."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost


def _recognise(culprit: Culprit) -> int | None:
    if culprit.cause != "accelerator":
        return None
    model = outermost(culprit, lambda thing: thing.kind == "instance" and thing.is_a("torch.nn.modules.module.Module"))
    return len(culprit.chain) - 1 if model is None else model


def _message(problem: Problem) -> str:
    device = problem.culprit.details.device
    what = "tensor" if problem.blamed is problem.culprit.chain[-1] else "model"
    if problem.culprit.stage == "fork":
        when = "" if problem.culprit.certain else f", unless the pool is older than the first use of `{device}`"
        return f"This {what} is on `{device}`, and forked workers use it. That device does not work after a fork{when}."
    if device == "cuda":
        return f"This {what} is on `cuda`. On Windows, sending it to another process raises, or turns it to zeros."
    return f"This {what} is on `{device}`, and torch cannot send a tensor on that device to another process."


def _special_advice(problem: Problem) -> str:
    is_mended_by_spawn = problem.culprit.stage == "fork" and problem.culprit.details.device == "cuda"
    return f"{RULE.advice} If the workers must use the GPU, start them by spawn." if is_mended_by_spawn else ""


RULE = Rule(
    id="accelerator-tensor",
    title="A tensor on the GPU cannot go to this worker",
    headline=PICKLING_FAILS,
    explanation=(
        "torch hands a tensor to a worker by sharing its memory. It can do that for the CPU, and for CUDA on Linux, "
        "but not for MPS or XPU. A forked worker inherits the tensor, but not a driver that works."
    ),
    symptoms=(
        "RuntimeError: _share_filename_: only available on CPU",
        "RuntimeError: _share_fd_: only available on CPU",
        "RuntimeError: Cannot re-initialize CUDA in forked subprocess",
        "RuntimeError: CUDA error: initialization error",
        "RuntimeError: cuda runtime error (801) : operation not supported",
    ),
    advice="Keep it on the CPU, with `.cpu()`, and move each batch to the device in the training loop.",
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    whole=True,
)
