"""What a report needs is imported while the kernel is idle, and at no other time."""

import time

from ipython_pickleviz.session.preloading import IDLE_SECONDS
from tests.support.kernel import Kernel

LOAD = "%load_ext ipython_pickleviz\nimport gc, sys, threading\n"
ENGINE = "'ipython_pickleviz.session.run' in sys.modules"


def test_an_idle_kernel_imports_the_engine_and_changes_nothing_else(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.ok("import gc, threading")
        state = "[threading.active_count(), gc.isenabled(), len(get_ipython().events.callbacks['post_execute'])]"
        before = kernel.value(state)
        kernel.ok(LOAD)
        for _ in range(60):
            time.sleep(2 * IDLE_SECONDS)
            if kernel.value("'libcst' in sys.modules"):
                break
        assert kernel.value(f"[{ENGINE}, 'libcst' in sys.modules]") == [True, True]
        assert kernel.value("sorted({'torch', 'datasets', 'dill', 'numpy', 'ipywidgets'} & set(sys.modules))") == []
        assert kernel.value(state) == before


def test_nothing_is_imported_while_a_cell_awaits_or_once_the_extension_is_gone(tmp_path):
    with Kernel(tmp_path) as kernel:
        waits = f"import asyncio\nawait asyncio.sleep({3 * IDLE_SECONDS})\nprint({ENGINE})\n"
        assert kernel.ok(f"{LOAD}{waits}%unload_ext ipython_pickleviz").stdout == "False\n"
        time.sleep(3 * IDLE_SECONDS)
        assert kernel.value(ENGINE) is False
