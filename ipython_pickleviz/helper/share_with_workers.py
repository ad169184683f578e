"""Lets worker processes use what a notebook defines. It needs cloudpickle."""

from typing import Any


def share_with_workers(*names: str, setup: Any = dict) -> None:
    """Give each new worker the notebook's classes and functions that it is sent, with the variables that they use.

    A worker gets them as they are when it starts, as a forked worker does. Name what is not sent with it: the
    functions of a pool's tasks, variables that are looked up by string, and any "module.value" that you have changed.
    Each worker first calls `setup`. A later call of this function replaces the earlier one.
    """
    import collections
    import copyreg
    import functools
    import io
    import operator
    import os
    import pkgutil
    import sys
    import types
    from multiprocessing import process, reduction

    import cloudpickle

    notebook, pid = sys.modules["__main__"], os.getpid()
    forking: Any = reduction.ForkingPickler
    by_value = {kind: how for kind, how in cloudpickle.Pickler._dispatch_table.items() if kind is not io.TextIOWrapper}
    by_value[functools.cached_property] = lambda it: (type(it), (it.func,), {"attrname": it.attrname})
    cached = type(functools.cache(len))

    class Call:  # The worker makes this call as it loads.
        def __init__(self, function: Any, *arguments: Any) -> None:
            self.call = function, arguments

        def __reduce__(self) -> Any:
            return self.call

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        dispatch_table = collections.ChainMap(forking._extra_reducers, vars(copyreg)["dispatch_table"], by_value)

        def __init__(self, file: Any, protocol: Any = None, starting: bool = True) -> None:
            super().__init__(file, protocol)
            self.starting, self.met = starting, dict[str, Any]()

        def reducer_override(self, obj: Any) -> Any:
            if not issubclass(type(obj), (type, types.FunctionType, cached)):
                return NotImplemented
            path = obj.__qualname__.split(".")
            named = functools.reduce(lambda at, name: getattr(at, name, None), path, sys.modules.get(obj.__module__))
            if named is obj and obj.__module__ == "__main__" and self.starting:
                self.met[path[0]] = vars(notebook)[path[0]]
            elif named is obj:
                return NotImplemented
            if type(obj) is cached:
                return functools.lru_cache(**obj.cache_parameters()), (obj.__wrapped__,)
            if not isinstance(obj, types.FunctionType):
                reduced = super().reducer_override(obj)
                if reduced is not NotImplemented and "__slots__" in vars(obj):  # cloudpickle would drop them
                    reduced[1][3]["__slots__"] = obj.__slots__
                return reduced
            home = sys.modules.get(obj.__globals__.get("__name__", ""))
            if getattr(home, "__dict__", None) is not obj.__globals__:
                return super().reducer_override(obj)
            self.globals_ref.setdefault(id(obj.__globals__), Call(vars, home))  # It uses the worker's own globals.
            reduced = super().reducer_override(obj)
            if home is not notebook or not self.starting:  # Those are in place, and an initializer may have set them.
                used = reduced[2][1]["__globals__"].items()
                reduced[2][1]["__globals__"] = {name: value for name, value in used if type(value) is types.ModuleType}
            return reduced

    def dump(obj: Any, file: Any, protocol: Any = None) -> None:  # How a process that starts is pickled.
        pickler = Pickler(file, protocol)
        if isinstance(obj, process.BaseProcess):
            parts = (name.rpartition(".") for name in names)
            places = [(pkgutil.resolve_name(owner) if owner else notebook, name) for owner, _, name in parts]
            values = [Call(setattr, owner, name, getattr(owner, name)) for owner, name in places if name in vars(owner)]
            steps = Call(setup), values, obj, Call(dict.update, Call(vars, notebook), pickler.met)
            obj = Call(operator.getitem, steps, 2)
        pickler.dump(obj)

    def dumps(obj: Any, protocol: Any = None) -> Any:  # How tasks and batches are: by name, as ever, where that works.
        try:
            forking(file := io.BytesIO(), protocol).dump(obj)
        except Exception:
            if os.getpid() != pid:  # A class that came back by value would overwrite the notebook's.
                raise
            Pickler(file := io.BytesIO(), protocol, starting=False).dump(obj)
        return file.getbuffer()

    vars(dump).update(Pickler=Pickler, names=names)
    vars(reduction)["dump"], forking.dumps = dump, staticmethod(dumps)
