"""After `--fix --review`, a script prints the same under every start method."""

import multiprocessing
import os
import subprocess
import sys
import textwrap

import pytest

METHODS = multiprocessing.get_all_start_methods()
AS_DEFAULT = """\
import multiprocessing.context as context, os
context._default_context._default_context = context._concrete_contexts[os.environ["METHOD"]]
"""


@pytest.fixture
def repaired(tmp_path, tmp_path_factory, monkeypatch):
    """Return a function that repairs a script, and returns its new source with the set of what it prints."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(AS_DEFAULT)

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, text=True, capture_output=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def run(source, options=("--target", "spawn")):
        script = tmp_path / "job.py"
        script.write_text(textwrap.dedent(source).lstrip())
        python("-m", "ipython_pickleviz", *options, "--fix", "--review", "job.py")
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        printed = set()
        for method in METHODS:
            monkeypatch.setenv("METHOD", method)
            printed.add(python("job.py"))
        return script.read_text(), printed

    return run


def test_no_worker_repeats_the_set_up_and_each_is_handed_or_opens_what_it_lacks(repaired):
    pytest.importorskip("lmdb")
    source, printed = repaired("""
        import argparse, os, shutil, sqlite3
        from concurrent.futures import ProcessPoolExecutor
        import lmdb
        parser = argparse.ArgumentParser()
        parser.add_argument("--out", default="out")
        parser.add_argument("--store", default="store")
        args = parser.parse_args()
        with lmdb.open(args.store, map_size=1 << 20) as new, new.begin(write=True) as txn:
            txn.put(b"a", b"A"), txn.put(b"b", b"B")
        env = lmdb.open(args.store, readonly=True, lock=False)
        db = sqlite3.connect(args.store + ".db")
        db.row_factory = sqlite3.Row
        shutil.rmtree(args.out, ignore_errors=True)
        os.makedirs(args.out)
        with open("run.log", "w") as log:
            log.write("begun")
        SUFFIX = ".txt"
        def save(name):
            name = db.execute("select ? as name", [env.begin().get(name.encode()).decode()]).fetchone()["name"]
            open(f"{args.out}/{name}{SUFFIX}", "w").close()
        with ProcessPoolExecutor(1) as pool:
            list(pool.map(save, "a"))
        with open("run.log", "a") as log:
            log.write(", half done")
        with ProcessPoolExecutor(1) as pool:
            list(pool.map(save, "b"))
        print(sorted(os.listdir(args.out)), open("run.log").read())
    """)
    assert printed == {"['A.txt', 'B.txt'] begun, half done"}
    outside, guarded = source.split('if __name__ == "__main__":')
    assert "parse_args" not in outside
    assert "SUFFIX =" in outside
    assert guarded.count("initializer=init_worker, initargs=(args,)") == 2


def test_what_a_class_or_a_workers_file_needs_stays_outside_and_in_order(repaired):
    source, printed = repaired("""
        import multiprocessing, sys
        size = int(sys.argv[0].endswith("job.py") and 2)
        with open("words.txt", "w") as file:
            file.write("abc")
        words = open("words.txt")
        STEPS = {}
        def register(function):
            STEPS[function.__name__] = function
            return function
        @register
        def upper(text):
            return text.upper()
        class Config:
            width = size
        def work(step):
            return STEPS[step](words.read(Config.width))
        with multiprocessing.Pool(1) as pool:
            print(pool.map(work, ["upper"]))
    """)
    assert printed == {"['AB']"}
    assert '    with open("words.txt", "w")' in source


def test_workers_write_to_the_parents_counter_list_and_array_and_read_its_changes(repaired, tmp_path):
    """With no target, only the closing run under spawn shows that the dict of `options` has changed."""
    pytest.importorskip("numpy")
    (tmp_path / "options.py").write_text('POWERS = {"cube": 1}\n')
    source = """
        import multiprocessing
        import numpy
        import options
        SQUARE = {"power": 1}
        done = multiprocessing.Value("i", 0)
        def start(value):
            global step
            step = value
        def work(n):
            global calls
            calls += step
            with done.get_lock():
                done.value += calls
            results.append(n ** SQUARE["power"])
            cubes[n] = n ** options.POWERS["cube"]
        if __name__ == "__main__":
            results = multiprocessing.Manager().list()
            memory = multiprocessing.Array("d", 3)
            cubes = numpy.frombuffer(memory.get_obj())
            calls, SQUARE["power"], options.POWERS["cube"] = 10, 2, 3
            with multiprocessing.Pool(1, start, initargs=[1]) as pool:
                pool.map(work, [1, 2])
            print(done.value, list(results), cubes.tolist())
    """
    source, printed = repaired(source, options=())
    assert printed == {"23 [1, 4] [0.0, 1.0, 8.0]"}
    assert "partial" not in source


SHELF = """
import multiprocessing
import lmdb
class Shelf:
    def __init__(self, folder):
        self.env = lmdb.open(folder, readonly=True, lock=False)
        self.txn = self.env.begin()
{more}
def fetch(shelf):
    return shelf.txn.get(b"k") + shelf.env.begin().get(b"k")
def show(shelf):
    print(fetch(shelf))
if __name__ == "__main__":
    with lmdb.open("store", map_size=1 << 20) as env, env.begin(write=True) as txn:
        txn.put(b"k", b"v")
    shelf = Shelf("store")
    {run}
"""
PROCESS = "worker = multiprocessing.Process(target=show, args=(shelf,)); worker.start(); worker.join()"
POOL = "with multiprocessing.Pool(1) as pool: print(pool.apply(fetch, [shelf]))"
OWN_HOOKS = """
    def __getstate__(self):
        return "store"
    def __setstate__(self, folder):
        self.__init__(folder)"""


@pytest.mark.parametrize("run", [PROCESS, POOL], ids=["inherited under fork", "pickled under fork too"])
def test_lmdb_is_never_opened_twice_in_one_process(repaired, run):
    pytest.importorskip("lmdb")
    _, printed = repaired(SHELF.format(more="", run=run))
    assert printed == {"b'vv'"}


@pytest.mark.slow
def test_a_class_that_reopens_lmdb_itself_is_left_alone(repaired):
    pytest.importorskip("lmdb")
    before = SHELF.format(more=OWN_HOOKS, run=PROCESS).lstrip()
    assert repaired(before) == (before, {"b'vv'"})


def test_a_configuration_file_is_loaded_under_its_own_name_whichever_it_is(repaired, tmp_path):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "small.py").write_text("def rescale(value):\n    return value * 10\n")
    source, printed = repaired("""
        import importlib.util, multiprocessing, sys
        def read_config(path):
            spec = importlib.util.spec_from_file_location("active_experiment", path)
            module = importlib.util.module_from_spec(spec)
            sys.modules[spec.name] = module
            spec.loader.exec_module(module)
            return module
        if __name__ == "__main__":
            config = read_config("experiments/small.py")
            with multiprocessing.Pool(1) as pool:
                print(pool.map(config.rescale, [1]))
    """)
    assert printed == {"[10]"}
    assert source.count("small") == 1


def test_a_function_that_takes_the_name_of_an_earlier_variable_stays_below_it(tmp_path):
    (tmp_path / "job.py").write_text(
        "import multiprocessing\nwith open('runs.log', 'a') as f:\n    f.write('start')\ndef f(n):\n    return -n\n"
        "with multiprocessing.Pool(1) as pool:\n    print(pool.map(f, [1]))\n"
    )
    argv = [sys.executable, "-m", "ipython_pickleviz", "--fix", "--review", "--target", "spawn", "job.py"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "[-1]\n" * 2), done.stderr


def test_a_global_that_cannot_be_pickled_does_not_become_an_argument_of_the_tasks(tmp_path):
    source = """
import multiprocessing
def work(n):
    return steps["double"](n)
if __name__ == "__main__":
    steps = {"double": eval("lambda n: 2 * n")}
    with multiprocessing.Pool(**{"processes": 1}) as pool:
        print(pool.map(work, [1]))
"""
    (tmp_path / "job.py").write_text(source)
    argv = [sys.executable, "-m", "ipython_pickleviz", "--fix", "--review", "--target", "spawn", "job.py"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "cannot be pickled, so make it in each worker instead" in done.stderr
    assert (done.returncode, (tmp_path / "job.py").read_text()) == (1, source)
