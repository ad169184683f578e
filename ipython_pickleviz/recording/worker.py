"""Run in a DataLoader's worker, and write down what it does. It changes no item, no order and no random state."""

from __future__ import annotations

import _thread
import faulthandler
import functools
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import fetching, files, slot, stacks
from ipython_pickleviz.recording.items import bytes_of, digests_of
from ipython_pickleviz.recording.record import RECORDED_EPOCHS, Digests, SentBatch, Snapshot, WorkerStop
from ipython_pickleviz.recording.snapshots import snapshot
from ipython_pickleviz.report.observations import Frame, Route, Whereabouts

ITEMS, STREAM_ITEMS, BATCHES = 32, 512, 6
"""A worker digests so many items, and notes at least so many batches. A shuffle buffer hides repeats among few."""
_MAX_ERRORS = 20
_DIGEST_SECONDS = 0.1
"""Of processor time in each epoch, after which no more items are digested."""
_POLL_SECONDS = 0.1
_recorders: dict[int, Recorder] = {}
"""By process id, since a process that the worker forks is no worker."""


@dataclass(frozen=True)
class RecordedLoop:
    """Takes the place of torch's ``_worker_loop`` as the target of a worker process."""

    loop: Callable[..., None]
    files: files.Files
    epoch: int
    """How many epochs the loader has had before this worker."""

    def __call__(self, *args: Any) -> None:
        try:
            recorder = _recorders[os.getpid()] = Recorder(self.files, self.epoch)
        except OSError:  # The main process finds no record, and says so.
            self.loop(*args)
            return
        with recorder.contained():
            recorder.install()
        self.loop(*args)
        with recorder.contained():
            recorder.end_epoch()


def note_unsent_batch(error: BaseException) -> None:
    if (recorder := _recorders.get(os.getpid())) is not None:
        recorder.log_error(files.NotSent(reflect.error_text(error)))


class Recorder:
    def __init__(self, paths: files.Files, epoch: int) -> None:
        self._files, self._epoch = paths, epoch - 1
        self._log = os.open(paths.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0))
        self._slot = slot.Slot(paths.slot)
        self._numbers = self._slot.numbers
        self._main_thread = threading.get_ident()
        self._roots: dict[str, object] = {}
        self._held_locks: tuple[Route, ...] = ()
        self._interrupted_at: tuple[Frame, ...] = ()
        self._items_left = self._errors = 0
        self._seconds_left = 0.0
        self._generators: list[object] = []
        self._batch = SentBatch(0, (), ())
        self._has_failed = self._is_exhausted = False

    @property
    def _is_recording(self) -> bool:
        return bool(self._roots) and self._epoch < RECORDED_EPOCHS and not self._has_failed

    @contextmanager
    def contained(self) -> Iterator[None]:
        """A fault of ours ends the recording. The main process reports it, and the worker goes on."""
        try:
            yield
        except Exception as error:
            self._has_failed = True
            self.log_error(files.Fault(reflect.error_text(error)))

    def _write(self, entry: files.Entry) -> None:
        os.write(self._log, pickle.dumps(entry))

    def log_error(self, entry: files.Entry) -> None:
        self._errors += 1
        if self._errors <= _MAX_ERRORS:
            with suppress(OSError):
                self._write(entry)

    def install(self) -> None:
        """This process ends with the loop, so nothing has to be put back."""
        kinds, wrapper = sys.modules["torch.utils.data"]._DatasetKind, sys.modules["torch._utils"].ExceptionWrapper
        kinds.create_fetcher = staticmethod(functools.partial(self._create_fetcher, kinds.create_fetcher))
        wrap_exception = wrapper.__init__

        def on_exception(*args: Any, **kwargs: Any) -> None:
            with self.contained():
                self._note_exception(sys.exc_info()[1])
            wrap_exception(*args, **kwargs)

        wrapper.__init__ = on_exception
        faulthandler.disable()  # What a fork has inherited, torch is about to replace.
        _thread.start_new_thread(self._answer_questions, ())

    def _create_fetcher(self, create: Callable[..., Any], kind: int, dataset: Any, *args: Any) -> Any:
        """torch calls this at the start of each epoch, and ``worker_init_fn`` has run by then."""
        with self.contained():
            self._begin_epoch(dataset, collate_fn=args[1])
        fetcher = create(kind, dataset, *args)
        is_stream = hasattr(fetcher, "dataset_iter")
        fetcher.fetch = functools.partial(self._fetch, fetcher, is_stream)
        if self._is_recording:
            self._items_left = STREAM_ITEMS if is_stream else ITEMS
            self._seconds_left = _DIGEST_SECONDS
        fetcher.collate_fn = functools.partial(self._collate, fetcher, fetcher.collate_fn)
        self._numbers[slot.POSITION] = slot.IDLE
        return fetcher

    def _begin_epoch(self, dataset: object, collate_fn: object) -> None:
        is_first = not self._roots
        self.end_epoch()
        self._epoch += 1
        self._items_left, self._is_exhausted = 0, False
        self._numbers[slot.EPOCH], self._numbers[slot.BATCHES] = self._epoch, 0
        self._roots = {"dataset": dataset, "collate_fn": collate_fn}
        if is_first:
            stacks.dump_stack_on_crash(self._files.dump)
        if is_first or self._is_recording:
            state = snapshot(self._roots, self._generators)
            if is_first:
                self._held_locks = tuple(route for route, it in state.items() if it.kind == "lock" and it.digest)
            if self._is_recording:
                seed = sys.modules["torch.utils.data"].get_worker_info().seed
                self._write(files.EpochBegan(self._epoch, seed, state))

    def end_epoch(self) -> None:
        if self._is_recording:
            batches = self._numbers[slot.BATCHES]
            self._write(
                files.EpochEnded(self._epoch, batches, self._is_exhausted, snapshot(self._roots, self._generators))
            )

    def _fetch(self, fetcher: Any, is_stream: bool, indices: Any) -> Any:
        numbers = self._numbers
        keys = fetching.keys_of(indices)
        self._slot.write_keys(keys)
        numbers[slot.POSITION] = slot.WHOLE_BATCH
        try:
            if is_stream:
                batch = type(fetcher).fetch(fetcher, indices)
            else:
                batch = fetching.fetch_and_follow(type(fetcher).fetch, fetcher, indices, numbers)
        except KeyboardInterrupt as interrupt:  # It reaches the workers too, and ends them before they can be asked.
            self._interrupted_at = stacks.raised_stack(interrupt.__traceback__)
            self.log_error(files.Answer(sys.maxsize, self._interrupted_at, self._held_locks))
            raise
        except StopIteration:
            if is_stream:
                numbers[slot.POSITION], self._is_exhausted = slot.IDLE, True
                with self.contained():
                    self.end_epoch()
            raise
        if self._is_recording and (self._batch.items or numbers[slot.BATCHES] < BATCHES):
            with self.contained():
                self._note_batch(() if is_stream else tuple(keys[:ITEMS]))
        numbers[slot.BATCHES] += 1
        numbers[slot.POSITION] = slot.IDLE
        return batch

    def _collate(self, fetcher: Any, collate_fn: Callable[[Any], Any], data: Any) -> Any:
        self._numbers[slot.POSITION] = sys.maxsize
        batches = self._numbers[slot.BATCHES]
        if batches < BATCHES or self._items_left:
            with self.contained():
                items = data if fetcher.auto_collation and type(data) is list else [data]
                if not batches and items:
                    self._numbers[slot.BATCH_BYTES] = bytes_of(items[0]) * len(items)
                self._batch = SentBatch(len(items), (), self._digests(items[: self._items_left]))
        return collate_fn(data)

    def _digests(self, items: list[object]) -> tuple[Digests, ...]:
        digests = []
        for item in items:
            start = time.thread_time()
            digests.append(digests_of(item))
            self._items_left -= 1
            self._seconds_left -= time.thread_time() - start
            if self._seconds_left <= 0:
                self._items_left = 0
                break
        return tuple(digests)

    def _note_batch(self, keys: tuple[slot.Key, ...]) -> None:
        state: Snapshot | None = None if self._numbers[slot.BATCHES] else snapshot(self._roots, self._generators)
        self._write(files.BatchSent(self._epoch, self._batch._replace(keys=keys), state))
        self._batch = SentBatch(0, (), ())

    def _note_exception(self, error: BaseException | None) -> None:
        if error is None:
            return
        try:
            if self._errors < _MAX_ERRORS:
                starting = Whereabouts(phase="starting", stack=stacks.raised_stack(error.__traceback__))
                stop = fetching.stop_in(error, self._numbers[slot.BATCHES])
                stop = stop or WorkerStop(starting, error=reflect.error_text(error))
                self.log_error(files.Raised(max(self._epoch, 0), stop))
        finally:
            self._numbers[slot.POSITION] = slot.IDLE
            stacks.remove_our_frames(error)

    def _answer_questions(self) -> None:
        """Runs in a thread of its own, which ``threading`` does not list, until the record's folder is removed."""
        questions, answered = files.questions_file(self._files.folder), 0
        while True:
            self._slot.write_memory()
            try:
                asked = questions.stat().st_size
            except OSError:
                return
            if asked > answered:
                answered = asked
                with self.contained():
                    self._answer(asked)
            real_time.sleep(_POLL_SECONDS)

    def _answer(self, question: int) -> None:
        stack = self._interrupted_at or stacks.running_stack(sys._current_frames()[self._main_thread])
        with suppress(RuntimeError):  # The main thread is changing a container.
            self.end_epoch()
        self._write(files.Answer(question, stack, self._held_locks))
