"""What a check says about ``--batches``."""

from __future__ import annotations

from ipython_pickleviz.boundaries.core.shortening import Shortened
from ipython_pickleviz.diagnosis.places import Places


def _batches(count: int) -> str:
    return "1 batch" if count == 1 else f"{count:,} batches"


def warning_about_writes(batches: int) -> str:
    return (
        f"each pass over a DataLoader ends after {_batches(batches)}. "
        "The program still writes what it writes, checkpoints too."
    )


def what_was_left_out(run: Shortened, places: Places, *, has_failed: bool) -> str:
    """A line for the report, or none if the program has run as it would have."""
    if (ending := run.ending) is not None:
        where = f" at {place}" if (place := places.of(ending.place)) else ""
        return f"`--batches` ended the program{where}, when {ending.reason}; later batches and calls were not checked"
    if not run.has_cut_a_pass:
        return "" if run.has_met_a_loader else "no DataLoader was iterated, so `--batches` has shortened nothing"
    cut = f"`--batches` ended passes after {_batches(run.batches)}"
    if has_failed:
        return f"{cut}, which may be why the program has failed; later batches and calls were not checked"
    return f"{cut}; later batches were not checked"
