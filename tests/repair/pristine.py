"""Take back what a notebook, or its repair, has done to the process that ran it.

A kernel loads this file by its path, so it imports nothing from the tests.
"""

import copyreg
import csv
import decimal
import gc
import importlib
import linecache
import multiprocessing
import os
import sys
from multiprocessing import reduction


class Pristine:
    """The process-wide settings as they are now. A notebook that changes another one must add it here."""

    def __init__(self, folder):
        self.folder = str(folder)
        self.directory, self.path, self.environment = os.getcwd(), list(sys.path), dict(os.environ)
        self.dumping = reduction.dump, vars(reduction.ForkingPickler)["dumps"]
        self.reducers = dict(copyreg.dispatch_table)
        self.recursion_limit, self.field_size_limit = sys.getrecursionlimit(), csv.field_size_limit()

    def restore(self):
        os.chdir(self.directory)
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)
        reduction.dump, reduction.ForkingPickler.dumps = self.dumping
        for view in ({}.keys(), {}.values(), {}.items()):  # importing `multiprocessing.managers` makes them picklable
            reduction.ForkingPickler._extra_reducers.pop(type(view), None)
        sys.setrecursionlimit(self.recursion_limit)
        csv.field_size_limit(self.field_size_limit)
        decimal.getcontext().prec = decimal.DefaultContext.prec
        for name in ("last_exc", "last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        self._forget_code()
        self._reset_libraries()
        if multiprocessing.active_children():
            gc.collect()  # a pool or a manager that nothing refers to stops its own processes
        for child in multiprocessing.active_children():
            child.kill()
            child.join()

    def _forget_code(self):
        modules = [name for name, module in list(sys.modules.items()) if self._is_in_folder(module)]
        for kind, reducer in list(copyreg.dispatch_table.items()):
            if reducer.__module__ in ("__main__", *modules):
                del copyreg.dispatch_table[kind]
        copyreg.dispatch_table.update(self.reducers)
        for name in modules:
            del sys.modules[name]
        linecache.clearcache()  # it holds the cells, which a check reads
        sys.path_importer_cache.clear()
        importlib.invalidate_caches()

    def _is_in_folder(self, module):
        file = getattr(module, "__dict__", {}).get("__file__")
        return isinstance(file, str) and file.startswith(self.folder)

    def _reset_libraries(self):
        if multiprocess := sys.modules.get("multiprocess"):
            multiprocess.set_start_method(None, force=True)
        if numpy := sys.modules.get("numpy"):
            numpy.seterr(all="warn", under="ignore")
        if (sharing := sys.modules.get("torch.multiprocessing")) and sys.platform == "linux":
            sharing.set_sharing_strategy("file_descriptor")
        if loky := sys.modules.get("joblib.externals.loky"):
            loky.get_reusable_executor().shutdown(kill_workers=True)
