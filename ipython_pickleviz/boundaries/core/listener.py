"""What a watcher needs from the check that owns it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.errors import PickleCheckError
from ipython_pickleviz.report.facts import Trial
from ipython_pickleviz.report.observations import Observation


class Listener:
    """The defaults suit an owner that shows nothing, silences nothing and watches no ranks."""

    def variables(self) -> Mapping[str, object]:
        """Return the user's variables, from which paths start."""
        raise NotImplementedError

    def error_to_stop_with(self) -> PickleCheckError:
        """Return the error that stops a call which is sure to fail."""
        raise NotImplementedError

    def show_progress(self, phase: str | None) -> None:
        """Say which phase a slow trial is in. ``None`` means that the trial has ended."""

    def show_report_now(self) -> None:
        """Show the report at once, because this process is about to be killed."""

    def say(self, text: str) -> None:
        """Tell the user something while the program goes on."""

    def say_at_once(self, trial: Trial, observation: Observation) -> None:
        """The same for an observation of this trial, in the words of its rule."""

    def observations_in(self, record: Record) -> list[Observation]:
        """Put the question of each rule to the record of a loader's run."""
        return []

    def without_silenced(self, trial: Trial) -> Trial:
        """Return the trial without the findings that the user has silenced."""
        return trial

    def on_trials_changed(self) -> None:
        """Hear that a trial was added or changed."""

    def hear_from_ranks(self) -> None:
        """Take over what the ranks have found, now that they have all exited."""

    def function_for_rank(self, function: Callable[..., object]) -> Callable[..., object]:
        """Return a picklable wrapper that watches a rank while it runs the function."""
        return function

    def command_for_rank(self, command: list[str]) -> list[str]:
        """Return a command that watches the rank which the given one starts."""
        return command
