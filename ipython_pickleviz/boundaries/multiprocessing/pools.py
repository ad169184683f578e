"""``multiprocessing.Pool`` and ``ProcessPoolExecutor``, which pickle every task, under fork too."""

from __future__ import annotations

import functools
import multiprocessing
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ipython_pickleviz.boundaries.adapters import inherited, shared
from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core import going_first, jobs, pool_record, results, supervisors
from ipython_pickleviz.boundaries.core.arguments import by_name, call_arguments
from ipython_pickleviz.boundaries.core.carriers import Carrier
from ipython_pickleviz.boundaries.core.libraries import Library, is_owned
from ipython_pickleviz.boundaries.core.memory import kinds, outline
from ipython_pickleviz.boundaries.core.naming import Scope, locals_of, user_stack
from ipython_pickleviz.boundaries.core.patching import Hook, Patches
from ipython_pickleviz.boundaries.core.runner import unwatched
from ipython_pickleviz.boundaries.core.tasks import Task, name_of
from ipython_pickleviz.boundaries.core.tracebacks import Frames, on_line, where
from ipython_pickleviz.boundaries.core.watcher import Plan, Postponed, Watcher, active
from ipython_pickleviz.boundaries.multiprocessing.processes import starting_call, starting_plan
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.task_worker import PoolTask
from ipython_pickleviz.proof.tasks import Mapped, Tasks
from ipython_pickleviz.recording.tasks import Chunk
from ipython_pickleviz.report.facts import Behaviour, Site
from ipython_pickleviz.trial.arguments import Argument, Worker
from ipython_pickleviz.trial.loading import script

_MAPS = ("map", "map_async", "starmap", "starmap_async")
_LAZY_MAPS = ("imap", "imap_unordered")
_Judge = Callable[[str, Any, dict[str, Any], Watcher], None]
_MAIN_NAMES = "list(vars(__import__('sys').modules['__main__']))"
_PATIENCE = 2
_SIZED = (list, tuple, range, set, dict, str)
_POOL = Behaviour(runs_function=True, pool_starts="when built", pickles_in_thread=True)
_EXECUTOR = Behaviour(runs_function=True, pool_starts="at first task", pickles_in_thread=True)
_uses_processes: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_main_at_start: weakref.WeakKeyDictionary[Any, frozenset[str]] = weakref.WeakKeyDictionary()
_open_at_start: weakref.WeakKeyDictionary[Any, frozenset[int]] = weakref.WeakKeyDictionary()
_mapped: weakref.WeakKeyDictionary[Any, tuple[object, ...]] = weakref.WeakKeyDictionary()
"""The executors that are submitting the tasks of lists, with those lists until they have been judged."""
_inputs: weakref.WeakKeyDictionary[Any, tuple[Any, ...]] = weakref.WeakKeyDictionary()
"""What each executor is mapping a function over, of whatever type."""
_next_chunk: weakref.WeakKeyDictionary[Any, tuple[Chunk, Postponed | None]] = weakref.WeakKeyDictionary()
"""For each call of an executor's ``map``, by the function that it submits with every chunk."""


def _context_of(pool: Any) -> Any:
    return pool._mp_context if hasattr(pool, "_mp_context") else pool._ctx


def uses_processes(pool: object) -> bool:
    """False for a pool of threads, and for one that is judged at the call of the library that has made it."""
    if (known := _uses_processes.get(pool)) is None:
        has_threads = any(name.endswith(".ThreadPool") for name in reflect.lineage(type(pool)))
        known = _uses_processes[pool] = not has_threads and not is_owned(pool)
    return known


def _behaviour(pool: object) -> Behaviour:
    return _EXECUTOR if hasattr(pool, "_mp_context") else _POOL


def _ask_worker(pool: Any, *, is_executor: bool) -> None:
    """Only the workers know what was defined when they started. An idle pool can be asked without delaying it."""
    with suppress(Exception), unwatched():
        if is_executor and not pool._pending_work_items:
            _main_at_start[pool] = frozenset(pool.submit(eval, _MAIN_NAMES).result(_PATIENCE))
        elif not is_executor and not pool._cache and not pool._maxtasksperchild:
            _main_at_start[pool] = frozenset(pool.apply_async(eval, (_MAIN_NAMES,)).get(_PATIENCE))


def task_plan(label: str, pool: Any, arguments: list[Argument], scope: Scope, watcher: Watcher) -> Plan:
    is_executor = hasattr(pool, "_mp_context")
    real = start_method(_context_of(pool))
    method, owner = watcher.start_method(real), scope.expression(pool, "pool")[0]
    has_main = method == "fork" or shared.pickler(starting=True) is not None
    if has_main and method == real and pool not in _main_at_start:
        _ask_worker(pool, is_executor=is_executor)
    if method == "fork" and pool not in _main_at_start:
        watcher.note(owner, "it was forked before the check, so its workers may lack what has been defined since")
    workers = pool._max_workers if is_executor else pool._processes
    site = Site(_behaviour(pool), label, "send", method, workers=workers, owner=owner, stack=scope.stack)
    initializer = (pool._initializer, pool._initargs) if pool._initializer else None
    prepared_by = "the pool's initializer" if initializer and method == real else ""
    worker = Worker(method != "fork", _main_at_start.get(pool), initializer=initializer, prepared_by=prepared_by)
    handles = inherited.for_globals(method, open_at_fork=_open_at_start.get(pool, frozenset()))
    return site, jobs.queue_job(label, arguments, scope, worker, also=handles)


def _like(label: str, pool: Any, function: object, tasks: tuple[object, ...]) -> Hashable:
    """Equal for calls whose workers are alike, and whose tasks are of the same kinds."""
    code = _kind_of_code(function), _kind_of_code(pool._initializer)
    return label, id(_context_of(pool)), _main_at_start.get(pool), code, kinds(tasks)


def _kind_of_code(function: Any) -> Hashable:
    if function is None or (type(function) is BuiltinFunctionType and type(function.__self__) is ModuleType):
        return function
    return id(function.__code__) if type(function) is FunctionType else kinds(function)


def _judge_start(
    label: str, context: Any, function: object, args: Any, workers: int, watcher: Watcher
) -> frozenset[str]:
    """Returns the globals of this ``__main__`` that the workers get."""
    __tracebackhide__ = True

    real = start_method(context)

    def plans() -> list[Plan]:
        scope = watcher.scope()
        site = Site(Behaviour(runs_function=True), label, "send", real, workers=workers, stack=scope.stack)
        arguments = call_arguments(scope, "initializer", function, args)
        return [starting_plan(site, arguments or [Argument("pool", (), f"{label}(…)", False)], scope, watcher)]

    method = watcher.start_method(real)
    call = None
    if function is not None:
        sent = {"initializer": function, "initargs": args}
        call = watcher.count_call(label, lambda: starting_call(sent, real, watcher, "the pool has no tasks yet"))
        call = None if watcher.options.compare else call  # The initializer is compared with the pool's tasks.
    sharing = method != "fork" and bool(shared.arguments())
    needed = function is not None or sharing or script.unguarded(user_stack()) is not None
    like = label, method, outline([function]), kinds(args)
    numbers = watcher.cross(plans, like=like, pickled=going_first.at_start(real), call=call) if needed else []
    if method == "fork":
        return frozenset(reflect.instance_dict(sys.modules["__main__"]))
    return shared.handed_down().union(*(watcher.trials[number].outcome.provided for number in numbers))


def tasks_in(label: str, given: dict[str, Any]) -> list[PoolTask] | Mapped:
    """The tasks of a call of a ``Pool``, with its arguments by name."""
    if "iterable" in given:
        return Mapped(given["func"], [given["iterable"]], star="starmap" in label)
    return [PoolTask(given["func"], given.get("args", ()), given.get("kwds"))]


def call_of(
    pool: Any,
    sent: dict[str, object],
    tasks: list[PoolTask] | Mapped,
    watcher: Watcher,
    package: Any = multiprocessing,
) -> Tasks:
    """What a comparison makes of one call of a pool."""
    context = package.get_context(watcher.method_to_compare(start_method(_context_of(pool), package)))
    initializer = pool._initializer and PoolTask(pool._initializer, pool._initargs)
    workers = pool._max_workers if hasattr(pool, "_mp_context") else pool._processes
    pickler = f"{package.__name__}.reduction:ForkingPickler"
    return Tasks(sent, context, pickler, tasks, initializer=initializer, workers=workers)


def _on_pool(original: Callable[..., None], pool: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if (watcher := active()) is not None and uses_processes(pool):
        pool._pool, pool._state = [], "INIT"  # or its `__del__` complains of being half built
        with watcher.contained("a pool"):
            given = by_name(original, (pool, *args), kwargs)
            initializer = given.get("initializer"), given.get("initargs", ())
            workers = given.get("processes") or 0
            _main_at_start[pool] = _judge_start("Pool", given.get("context"), *initializer, workers, watcher)
            _open_at_start[pool] = inherited.open_descriptors()
    original(pool, *args, **kwargs)


def _on_queues(original: Callable[..., None], pool: Any) -> None:
    original(pool)
    if (watcher := active()) is not None and uses_processes(pool):
        with watcher.contained("what a pool's workers send back"):
            pool._quick_get = results.pool_receiver(pool)


def _carried(
    pool: Any, label: str, function: Any, chunk: Chunk, call: Postponed | None = None, *, chunked: bool
) -> Carrier:
    method = start_method(_context_of(pool))
    results.last_task[pool] = task = Task(_behaviour(pool), label, method, name_of(function), chunked)
    return Carrier(function, chunk, task, call)


def first_chunk(pool: Any, given: dict[str, Any], trials: list[int], watcher: Watcher) -> Chunk | None:
    """For a call of a ``Pool``, with its arguments by name. A call that Apply replays has no trial, and no record."""
    if not trials:
        return None
    record = pool_record.record_for(pool, watcher)
    if "iterable" in given:
        return record.begin_map(watcher, trials[0], given["func"], given["iterable"])
    return record.begin_task(watcher, trials[0], given["func"])


def _on_messages(original: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Tell each message of a map where its tasks stand. One holds a task, or a function with a chunk of tasks."""
    position = 0
    for job, number, function, arguments, keywords in original(*args, **kwargs):
        if type(function) is Carrier:
            function = function.starting_at(number)
        elif name_of(function) in ("mapstar", "starmapstar") and type(arguments[0][0]) is Carrier:
            carrier, chunk = arguments[0]
            arguments = ((carrier.starting_at(position), chunk),)
            position += len(chunk)
        yield job, number, function, arguments, keywords


def wrap_tasks(cls: type, patches: Patches, judge: _Judge) -> None:
    """``judge`` is given each call that sends tasks, with its arguments by name. It may replace those."""
    for name in (*_MAPS, *_LAZY_MAPS, "apply_async"):
        patches.wrap(cls, name, _on_tasks(name, judge))
    patches.wrap(cls, "_guarded_task_generation", _on_messages)


def _on_tasks(name: str, judge: _Judge) -> Hook:
    def hook(original: Callable[..., Any], pool: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        watcher = active()
        given = by_name(original, (pool, *args), kwargs) if watcher is not None and uses_processes(pool) else {}
        if watcher is None or not given or pool._state != "RUN":
            return original(pool, *args, **kwargs)
        if name in _MAPS and not hasattr(given["iterable"], "__len__"):
            given["iterable"] = list(given["iterable"])  # as the pool itself is about to do
        if (name in _MAPS or type(given.get("iterable")) in _SIZED) and not len(given["iterable"]):
            return original(**given)  # nothing is sent
        with watcher.contained(f"`Pool.{name}`"):
            judge(f"Pool.{name}", pool, given, watcher)
        return original(**given)

    return hook


def task_arguments(given: dict[str, Any], watcher: Watcher, scope: Scope) -> list[Argument]:
    tasks = given.get("iterable")
    arguments = call_arguments(scope, "func", given["func"], given.get("args", ()), given.get("kwds"))
    if type(tasks) in (list, tuple):
        arguments.append(scope.argument("iterable", tasks))
    elif tasks is not None and type(tasks) is not range:
        watcher.note(
            scope.expression(tasks, "iterable")[0],
            "its items were not checked, because reading them would use them up",
        )
    return arguments


def _judge_tasks(label: str, pool: Any, given: dict[str, Any], watcher: Watcher) -> None:
    __tracebackhide__ = True
    listed = given["iterable"] if type(given.get("iterable")) in (list, tuple) else None

    def plans() -> list[Plan]:
        scope = watcher.scope()
        return [task_plan(label, pool, task_arguments(given, watcher, scope), scope, watcher)]

    func, args, kwds = given["func"], given.get("args"), given.get("kwds")
    sent = {"func": func, "args": args, "kwds": kwds, "iterable": listed}
    tasks = functools.partial(tasks_in, label, dict(given))
    call = watcher.count_call(label, lambda: call_of(pool, sent, tasks(), watcher))
    like = _like(label, pool, func, (args, kwds, listed))
    key = (id(pool), like) if listed is None or watcher.options.target is None else None
    trials = watcher.cross(plans, key, [pool], like=like, pickled="as a task", call=call)
    chunked = label.removeprefix("Pool.") in _MAPS or given.get("chunksize", 1) != 1
    if (chunk := first_chunk(pool, given, trials, watcher)) is not None:
        given["func"] = _carried(pool, label, given["func"], chunk, chunked=chunked)


def _on_map(original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Lists are judged whole, with the first task, since a later one may hold another culprit."""
    __tracebackhide__ = True
    if args[1:] and all(type(each) in (list, tuple) for each in args[1:]):
        _mapped[executor] = args[1:]
    _inputs[executor] = args[1:]
    try:
        return original(executor, *args, **kwargs)
    finally:
        _mapped.pop(executor, None)
        _inputs.pop(executor, None)


def _on_submit(original: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if (watcher := active()) is not None:
        with watcher.contained("`ProcessPoolExecutor`"):
            function = _judge_submission(executor, function, args, kwargs, watcher)
    return original(executor, function, *args, **kwargs)


def _judge_submission(executor: Any, function: Any, args: Any, kwargs: Any, watcher: Watcher) -> Any:
    """Returns what to submit."""
    __tracebackhide__ = True
    label, given = "ProcessPoolExecutor.submit", function
    if executor._shutdown_thread:
        return given
    if not executor._processes:  # it starts its workers now
        results.watch_executor(executor)
        initializer = executor._initializer, executor._initargs
        context, workers = executor._mp_context, executor._max_workers
        _main_at_start[executor] = _judge_start("ProcessPoolExecutor", context, *initializer, workers, watcher)
        _open_at_start[executor] = inherited.open_descriptors()
    if type(function) is functools.partial and getattr(function.func, "__name__", "") == "_process_chunk":
        tasks = args[0]
        label, function, args = "ProcessPoolExecutor.map", function.args[0], tasks[0] if len(tasks) == 1 else tasks

    def plans() -> list[Plan]:
        scope = watcher.scope()
        return [task_plan(label, executor, call_arguments(scope, "fn", function, args, kwargs), scope, watcher)]

    def whole() -> list[Plan]:
        scope = watcher.scope()
        arguments = [scope.argument("fn", function), *(scope.argument("iterable", each) for each in listed)]
        return [task_plan(label, executor, arguments, scope, watcher)]

    listed, inputs = _mapped.get(executor, ()), _inputs.get(executor)

    def describe() -> Tasks:
        first = [PoolTask(function, args, kwargs)] if given is function else _tasks_of_map(function, inputs, tasks)
        return call_of(executor, {"fn": function, "args": listed or args, "kwargs": kwargs}, first, watcher)

    watcher.count_call(label, describe)
    trials: list[int] = []
    if executor not in _mapped:
        like = _like(label, executor, function, (args, kwargs))
        trials = watcher.cross(plans, (id(executor), like), [executor], like=like, pickled="as a task", call=describe)
    elif listed:
        _mapped[executor] = ()
        like = _like(label, executor, function, listed)
        key = (id(executor), like) if watcher.options.target is None else None
        trials = watcher.cross(whole, key, [executor], like=like, pickled="as a task", call=describe)
    chunk, call = (None, None) if given is function else _next_chunk.get(given, (None, None))
    if executor not in _mapped or listed:  # The later chunks of a list belong to the call of the first.
        call = watcher.take_postponed("as a task")
    if not trials and chunk is None:
        return given
    record = pool_record.record_for(executor, watcher)
    if given is function:
        chunk = record.begin_task(watcher, trials[0], function)
        return _carried(executor, label, function, chunk, call, chunked=False)
    chunk = chunk or record.begin_map(watcher, trials[0], function, listed[0] if listed else None)
    _next_chunk[given] = chunk._replace(first=chunk.first + len(tasks)), call
    return functools.partial(given.func, _carried(executor, label, function, chunk, call, chunked=True))


def _tasks_of_map(function: Any, inputs: tuple[Any, ...] | None, chunk: Any) -> Mapped:
    """The executor has taken ``chunk`` from the inputs that are iterators."""
    taken = list(zip(*chunk, strict=True))
    pairs = zip(taken, inputs or taken, strict=True)
    return Mapped(function, [chain(start, each) if isinstance(each, Iterator) else each for start, each in pairs])


def _in_traceback(frames: Frames, watcher: Watcher) -> list[Plan]:
    """A pool pickles in a thread of its own, and the error keeps that thread's frames if it was raised there."""
    if not any(where(frame)[0].startswith(("multiprocessing.pool", "concurrent.futures.")) for frame, _ in frames):
        return []
    scope, named = watcher.scope(), list(on_line(frames))
    in_scope = [value for within in (*scope.inner, scope.variables) for value in list(within.values())]
    kinds = {"multiprocessing.pool.Pool", "concurrent.futures.process.ProcessPoolExecutor"}
    candidates = *(locals_of(frame).get("self") for frame, _ in frames), *named, *in_scope[::-1]
    pool = next((value for value in candidates if not kinds.isdisjoint(reflect.lineage(type(value)))), None)
    sent = [
        locals_of(frame).get("obj") for frame, _ in frames if where(frame) == ("multiprocessing.reduction", "dumps")
    ]
    functions = [scope.argument("fn", value) for value in named if type(value) in (FunctionType, MethodType)]
    arguments = (task_in(sent[0], scope) if sent else []) or functions
    if pool is None or not arguments:
        return []
    return [task_plan(reflect.class_qualname(type(pool)), pool, arguments, scope, watcher)]


def task_in(message: Any, scope: Scope) -> list[Argument]:
    if type(message) is tuple and len(message) == 5:
        _, _, function, args, kwargs = message
        if getattr(function, "__name__", "") in ("mapstar", "starmapstar"):
            function, args = args[0]
        return call_arguments(scope, "func", function, args, kwargs)
    held = reflect.instance_dict(message)
    return call_arguments(scope, "fn", held["fn"], held["args"], held["kwargs"]) if "fn" in held else []


def _install_pool(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Pool, "__init__", _on_pool)
    patches.wrap(module.Pool, "_setup_queues", _on_queues)
    wrap_tasks(module.Pool, patches, _judge_tasks)
    supervisors.watch_pools(module, patches)


def _install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ProcessPoolExecutor, "submit", _on_submit)
    patches.wrap(module.ProcessPoolExecutor, "map", _on_map)
    supervisors.watch_executors(module, patches)


LIBRARY = Library(
    hooks={"multiprocessing.pool": _install_pool, "concurrent.futures.process": _install_executor},
    in_traceback=_in_traceback,
)
