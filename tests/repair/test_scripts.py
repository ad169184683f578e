"""Where there are no cells, the repair is a diff to the script."""

import json
import subprocess
import sys
import textwrap

import pytest

from ipython_pickleviz.repair.files import apply_files
from ipython_pickleviz.report.codec import read_report

SCRIPTS = {
    "under the guard": """
        import multiprocessing
        if __name__ == "__main__":
            import math, sys
            POWER = 2
            extra = len(sys.argv)
            # The task.
            def task(n):
                return int(math.pow(n, POWER)) + extra
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(task, [2]))
    """,
    "a default that is drawn at random": """
        import multiprocessing, os
        if __name__ == "__main__":
            drawn = os.urandom(8)
            def task(guess, table=drawn.hex()):
                return 5 * (guess == table)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(task, [drawn.hex()]))
    """,
    "a value that a lambda and a function read": """
        import multiprocessing, sys
        def add(n):
            return n + extra
        if __name__ == "__main__":
            extra = sys.argv.count("job.py")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(lambda n: add(n * extra), [4]))
    """,
    "a function and its value, both under the guard": """
        import multiprocessing, sys
        if __name__ == "__main__":
            extra = sys.argv.count("job.py")
            def task(n):
                return n + extra
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(task, [4]))
    """,
    "in main": """
        import multiprocessing, threading
        def main():
            offset = 1
            class Job:
                def __init__(self):
                    self.n = 4
                def __call__(self, _):
                    return self.n + offset
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(Job(), [0]))
        if __name__ == "__main__":
            main()
    """,
    "a lambda over a guarded value": """
        import multiprocessing, sys
        if __name__ == "__main__":
            extra = len(sys.argv)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(lambda n: n + extra, [4]))
    """,
    "sibling lambdas": """
        import multiprocessing
        def run(steps, n):
            for step in steps:
                n = step(n)
            return n
        class Pipeline:
            def __init__(self):
                self.steps = [lambda n: n + 1, lambda n: n * 3]
                self.steps += [lambda n: n - 2]
                self.steps.append(lambda n: n + 1)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.starmap(run, [(Pipeline().steps, 1)]))
    """,
    "a name bound below the def, and a __name__ that is read": """
        import multiprocessing
        def make():
            def shift(n):
                return n + offset
            offset = 0
            return shift
        def call(function):
            return function(len(function.__name__))
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(call, [make()]))
    """,
    "a closure that needs one value of its owner": """
        import multiprocessing, threading
        class Owner:
            def __init__(self):
                self.extra, self.lock = 1, threading.Lock()
            def task(self):
                def add(n):
                    return n + self.extra
                return add
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(Owner().task(), [4]))
    """,
    "a factory that reads its own dict": """
        import collections, multiprocessing
        def look_up(ids):
            return ids["new"]
        def main():
            ids = collections.defaultdict(lambda: len(ids))
            for word in "abcde":
                ids[word]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(look_up, [ids]))
        if __name__ == "__main__":
            main()
    """,
}


@pytest.mark.parametrize("text", SCRIPTS.values(), ids=SCRIPTS)
def test_the_repaired_script_runs(tmp_path, text):
    (tmp_path / "job.py").write_text(textwrap.dedent(text).lstrip())

    def run(*arguments):
        options = {"cwd": tmp_path, "text": True, "capture_output": True}
        return subprocess.run([sys.executable, *arguments], timeout=120, **options)

    checked = run("-m", "ipython_pickleviz", "--json", "report.json", "job.py")
    assert checked.returncode == 1, checked.stderr
    repair = read_report(json.loads((tmp_path / "report.json").read_text())).repair
    print(repair.diff)
    assert (repair.cells, repair.rerun, [edit.path for edit in repair.files]) == ((), (), ["job.py"])
    assert repair.safety == ("safe" if text is SCRIPTS["sibling lambdas"] else "review")
    apply_files(repair.files, tmp_path)
    done = run("job.py")
    assert done.stdout == "[5]\n", done.stderr
    assert not ("initializer=" in repair.diff and "partial(" in repair.diff), "a value is sent in two ways"
