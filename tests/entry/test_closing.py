"""The last line of `--fix`."""

from dataclasses import replace

from ipython_pickleviz.command.closing import what_is_left, what_was_compared
from ipython_pickleviz.command.outcome import Outcome
from tests.render.reports import healthy, repeating


def test_a_run_with_a_warning_is_not_called_clean():
    warned = Outcome(replace(healthy(), findings=repeating().findings[:1]), ".")
    assert what_is_left(Outcome(healthy(), "."), strict=False) == "The last run was clean."
    assert what_is_left(warned, strict=False) == "No error is left, but the last run had 1 warning."
    assert what_is_left(warned, strict=True) == "The last run was not clean."


def test_each_outcome_is_said_once_with_its_calls_and_start_methods():
    same = "Verified: `{}`: 2 workers started by {} gave the same first 8 items as this process."
    skipped = "Not compared: `save`: it writes files."
    runs = [f"{same.format('Train', how)} {skipped} {same.format('Test', how)}" for how in ("fork", "spawn")]
    assert what_was_compared(runs) == (
        "Verified: `Train`, `Test`: 2 workers started by fork and by spawn gave the same first 8 items as this "
        f"process. {skipped}"
    )


def test_a_call_is_verified_only_for_the_start_method_under_which_it_was():
    runs = ["Verified: `A`: a worker started by fork gave the same item.", "Not compared: `A`: it raised."]
    assert what_was_compared(runs) == " ".join(runs)
    assert what_was_compared([""]).startswith("No worker's data was compared")
