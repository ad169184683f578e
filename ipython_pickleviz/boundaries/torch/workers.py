"""The main process's side of the files in which one set of workers keeps its record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.core import worker_files
from ipython_pickleviz.recording import fetching, files, slot, stacks
from ipython_pickleviz.recording.record import WorkerEpoch, WorkerStop
from ipython_pickleviz.recording.worker import RecordedLoop
from ipython_pickleviz.report.observations import Whereabouts

_SECONDS_TO_ANSWER = 1.0


class WorkerRecords:
    """It holds no file open, so the program has as many to spare as without a check."""

    def __init__(self, first_epoch: int) -> None:
        self.first_epoch, self.count = first_epoch, 0
        self._folder, self.remove = worker_files.new_folder(self)
        self._questions = 0
        self._errors_told = Counter[tuple[int, int]]()
        files.questions_file(self._folder).touch()

    def record_in(self, process: Any) -> None:
        """Have the next worker, which is about to start, keep a record."""
        process._target = RecordedLoop(process._target, self._files(self.count), self.first_epoch)
        self.count += 1

    def _files(self, worker: int) -> files.Files:
        return files.Files(self._folder, worker)

    def _entries(self, worker: int, kind: type[Any]) -> list[Any]:
        return [entry for entry in files.read_log(self._files(worker)) if type(entry) is kind]

    def reading(self, worker: int) -> slot.SlotReading | None:
        return slot.read_slot(self._files(worker).slot)

    def epochs(self) -> tuple[list[WorkerEpoch], list[str]]:
        """What the workers have recorded so far, and the faults that have ended a recording."""
        found: dict[tuple[int, int], WorkerEpoch] = {}
        faults = []
        for worker in range(self.count):
            for entry in files.read_log(self._files(worker)):
                match entry:
                    case files.EpochBegan(epoch, seed, state):
                        found[epoch, worker] = WorkerEpoch(worker, epoch, seed, state)
                    case files.BatchSent(epoch, batch, first_state):
                        run = found[epoch, worker]
                        run.sent.append(batch)
                        run.batches = max(run.batches, len(run.sent))
                        run.after_first_batch = run.after_first_batch or first_state or {}
                    case files.EpochEnded(epoch, batches, exhausted, state) if (epoch, worker) in found:
                        run = found[epoch, worker]
                        run.batches, run.exhausted, run.at_end = batches, exhausted, state
                    case files.Fault(error):
                        faults.append(error)
        return list(found.values()), faults

    def ask(self, processes: Sequence[Any]) -> None:
        """Have each worker write down its stack and its state now."""
        with open(files.questions_file(self._folder), "ab") as questions:
            questions.write(b"?")
        self._questions += 1
        deadline = real_time.monotonic() + _SECONDS_TO_ANSWER
        while self._silent(processes) and real_time.monotonic() < deadline:
            real_time.sleep(0.02)

    def force_stacks(self, processes: Sequence[Any]) -> None:
        """For the workers that have not answered."""
        worker_files.force_stacks(
            {processes[worker].pid: self._files(worker).dump for worker in self._silent(processes)}
        )

    def _silent(self, processes: Sequence[Any]) -> list[int]:
        started = (worker for worker in range(self.count) if self.reading(worker) is not None)
        return [worker for worker in started if processes[worker].is_alive() and not self._answer(worker)]

    def _answer(self, worker: int) -> files.Answer | None:
        answers = self._entries(worker, files.Answer)
        return next((answer for answer in answers if answer.question >= max(self._questions, 1)), None)

    def next_error(self, worker: int, epoch: int) -> WorkerStop | None:
        """A worker's exceptions reach the program in the order in which it has raised them."""
        raised: list[files.Raised] = [entry for entry in self._entries(worker, files.Raised) if entry.epoch == epoch]
        told = self._errors_told[epoch, worker]
        self._errors_told[epoch, worker] += 1
        return raised[told].stop if told < len(raised) else None

    def stop_of(self, worker: int, status: int | None, *, is_stream: bool) -> WorkerStop:
        """Where a worker is now, or where it has died."""
        if (reading := self.reading(worker)) is None:
            return WorkerStop(Whereabouts(worker, "starting"), status)
        at = fetching.whereabouts(reading.keys, reading.position, reading.batch_size)
        if is_stream and at.item:
            first = reading.batches * reading.batch_size
            item = fetching.in_stream(first, reading.batch_size)
            at = Whereabouts(phase=at.phase, item=item if at.phase == "fetching" else f"batch {reading.batches}")
        answer = None if status else self._answer(worker)
        stack = answer.stack if answer else stacks.dumped_stack(self._files(worker).dump)
        unsent = self._entries(worker, files.NotSent)
        return WorkerStop(
            replace(at, worker=worker, stack=stack, memory=reading.memory),
            status,
            error=unsent[-1].error if unsent else "",
            batches=reading.batches,
            held_locks=answer.held_locks if answer else (),
        )
