"""Whether a rehearsed load may be given the user's own bulk data, or needs a copy since it might write to it."""

from __future__ import annotations

import copyreg
import sys
import types

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading.worker_code import WorkerCode

_HOOKS = ("__setstate__", "__setattr__", "__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__")
_ONLY_READ = frozenset({"torch", "numpy", "pandas", "pyarrow", "datasets", *sys.stdlib_module_names})
_IGNORE_READ_ONLY = frozenset({"from_numpy", "as_tensor", "asarray", "frombuffer", "Tensor", "FloatTensor", "ctypes"})


def write_risk(visit: Visit) -> str:
    """What the load's hooks could change: ``none``, ``tensors`` or ``all``.

    An array is lent read-only, which torch ignores. A tensor cannot be made read-only.
    """
    if not visit.write_risk:
        visit.write_risk = _write_risk(visit)
    return visit.write_risk


def _write_risk(visit: Visit) -> str:
    classes = visit.classes().values()
    bases = {id(base): base for cls in classes for base in reflect.mro(cls)}.values()
    foreign = [cls for cls in bases if reflect.class_module(cls).partition(".")[0] not in _ONLY_READ]
    hooks = [reflect.class_dict(cls)[name] for cls in foreign for name in _HOOKS if name in reflect.class_dict(cls)]
    reducers = {id(cls): reducer for cls, reducer in list(vars(copyreg)["dispatch_table"].items())}
    if not hooks and all(id(cls) not in reducers for cls in foreign):
        return "none"
    functions = [obj for obj, _, _ in visit.named if type(obj) is types.FunctionType]
    methods = [member for cls in foreign for member in reflect.class_dict(cls).values()]
    reached = WorkerCode([*hooks, *functions]).mentioned
    rebuilds = any("__reduce" in name for cls in foreign for name in reflect.class_dict(cls) if type(name) is str)
    called = [m for m in methods if type(m) is types.FunctionType and (rebuilds or m.__name__ in reached)]
    return "tensors" if _IGNORE_READ_ONLY.isdisjoint(reached | WorkerCode([*called]).mentioned) else "all"
