"""What differs between systems. All of it runs on Linux and, by `nox -s windows`, on Windows' own Python."""

import json
import os
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest

from ipython_pickleviz import Report, check
from ipython_pickleviz.objects import origins
from ipython_pickleviz.render import layout
from tests.repair.harness import opened, start

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows has drives")
POOL = """
import multiprocessing
def double(n):
    return 2 * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map({}, [1, 2]))
"""
BOXES = """\
import threading


class Box:
    def __init__(self):
        self.lock = threading.Lock()
        self.word = "déjà"

    def get(self):
        with self.lock:
            return self.word
"""


def python(folder, *arguments, **environment):
    options = {"cwd": folder, "env": {**os.environ, **environment}, "input": b"", "timeout": 300}
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=False, **options)


def test_a_lambda_in_a_pool_is_flagged_and_a_working_script_runs(command):
    done = command(POOL.format("lambda n: 2 * n"), "script.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert "A lambda cannot be pickled" in done.stderr
    done = command(POOL.format("double"), "script.py")
    assert (done.returncode, done.stdout) == (0, "[2, 4]\n")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_every_text_form_is_readable_on_a_narrow_pipe(tmp_path, encoding):
    (tmp_path / "script.py").write_text(
        """\
import threading, ipython_pickleviz as viz
class Box:
    def __init__(self):
        self.数据 = threading.Lock()
box = Box()
report = viz.check(box)
print(report, report.repair, report.to_text(), report.to_dot(), report.to_html(), viz.check([1]))
report.show()
try:
    viz.assert_picklable(box)
except AssertionError as error:
    print(error)
""",
        encoding="utf-8",
    )
    done = python(tmp_path, "script.py", PYTHONIOENCODING=encoding)
    text = done.stdout.decode(encoding)
    assert done.returncode == 0, done.stderr
    assert text.startswith("x Pickling fails: 1 problem")
    assert text.count("   box.\\u6570\\u636e  (") == 4
    assert "ok Pickles fine" in text
    assert "??" not in text


def repair_module(tmp_path, folder, source, encoding):
    """Repair a class in a module of this folder, and return the module's new bytes."""
    folder.mkdir(exist_ok=True)
    (folder / "boxes.py").write_bytes(source.encode(encoding))
    text = f"import sys\nsys.path.append({str(folder)!r})\nimport boxes\nbox = boxes.Box()\n# %%\n"
    with start(tmp_path) as kernel:
        notebook = opened(kernel, text + "result = SPAWNED(boxes.Box.get, box)")
        repair = notebook.report.repair
        notebook.apply(repair)
        assert kernel.value("result") == "déjà"
        repaired = (folder / "boxes.py").read_bytes()
        notebook.undo(repair)
    assert (folder / "boxes.py").read_bytes() == source.encode(encoding)
    return repaired


@pytest.mark.parametrize(("top", "encoding"), [("", "utf-8-sig"), ("# -*- coding: cp1252 -*-\n", "cp1252")])
def test_a_file_as_windows_saves_it_is_repaired_in_its_own_manner(tmp_path, top, encoding):
    source = (top + BOXES).replace("\n", "\r\n")
    repaired = repair_module(tmp_path, tmp_path / "my проект 数据", source, encoding)
    assert repaired.startswith(source.encode(encoding)[:40])
    assert repaired.count(b"\n") == repaired.count(b"\r\n") > source.count("\n")
    assert '"déjà"' in repaired.decode(encoding)


@on_windows
def test_a_module_on_another_drive_is_repaired(tmp_path):
    if "OTHER_DRIVE_FOLDER" not in os.environ:
        pytest.skip("set OTHER_DRIVE_FOLDER to an empty folder on another drive")
    folder = Path(os.environ["OTHER_DRIVE_FOLDER"])
    assert folder.drive != tmp_path.drive
    assert b"__getstate__" in repair_module(tmp_path, folder, BOXES, "utf-8")


@on_windows
def test_the_standard_library_is_known_in_any_case_and_with_its_dlls():
    import _sqlite3

    assert {origins.file_origin(file) for file in (json.__file__.upper(), _sqlite3.__file__)} == {"stdlib"}


@pytest.mark.skipif(sys.platform == "win32", reason="a symlink needs a privilege there")
def test_the_standard_library_is_known_behind_a_symlink(tmp_path):
    """As under Homebrew, where `sysconfig` and `__file__` spell its folder differently."""
    (tmp_path / "opt").symlink_to(sysconfig.get_path("stdlib"))
    assert origins.file_origin(str(tmp_path / "opt/json/decoder.py")) == "stdlib"
    program = (
        f"import json, sysconfig; sysconfig.get_path = lambda name: {str(tmp_path / 'opt')!r}\n"
        "from ipython_pickleviz.objects.origins import module_origin; print(module_origin('json'))"
    )
    assert python(tmp_path, "-c", program).stdout.strip() == b"stdlib"


@pytest.mark.parametrize(("where", "works"), [("later", False), (".", True)])
def test_after_chdir_a_worker_imports_from_the_first_folder(tmp_path, where, works):
    (tmp_path / "later").mkdir()
    (tmp_path / where / "rows.py").write_text("class Rows: ...")
    first, second = ("os.chdir('later')", "import rows")[:: -1 if works else 1]
    program = f"""
import multiprocessing, os, ipython_pickleviz
{first}
{second}
report = ipython_pickleviz.check(rows.Rows())
worker = multiprocessing.get_context("spawn").Process(target=id, args=(rows.Rows(),))
worker.start(), worker.join()
print(report.ok, worker.exitcode == 0, *(finding.rule for finding in report.findings))
"""
    done = python(tmp_path, "-c", program)
    assert done.stdout.decode().split() == [str(works)] * 2 + ["not-importable"] * (not works), done.stderr


def test_without_landlock_a_refused_write_hides_no_later_error(tmp_path):
    (tmp_path / "logs.py").write_text("try: open('log.txt', 'w').close()\nexcept OSError: pass\nclass Log: ...")
    (tmp_path / "rows.py").write_text("import logs, made_at_run_time\nclass Rows: ...")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import ctypes, sys, types\n"
        "if sys.argv[:1] != ['-c']: ctypes.CDLL = lambda *_, **__: types.SimpleNamespace(syscall=lambda *_: -1)"
    )
    program = (
        "import sys, ipython_pickleviz; sys.modules['made_at_run_time'] = type(sys)('m'); import logs, rows\n"
        "print(*(finding.detail for finding in ipython_pickleviz.check([logs.Log(), rows.Rows()]).findings))"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    assert b"No module named 'made_at_run_time'" in python(tmp_path, "-c", program, PYTHONPATH=path).stdout


def test_a_refused_write_hides_no_error_of_another_object(make_module, isolation):
    module = make_module("""
        class Logs:
            def __getstate__(self):
                try:
                    open("log.txt", "w")
                except OSError:
                    return {}
        class Broken:
            def __getstate__(self):
                raise KeyError("size")
    """)
    assert [finding.detail for finding in check([module.Logs(), module.Broken()]).findings] == ["KeyError: 'size'"]


def test_without_a_layout_engine_the_tree_is_text(monkeypatch):
    saved = check({"lock": threading.Lock()}).to_dict()
    monkeypatch.setattr(layout, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    page = Report.from_dict(saved).to_html()
    assert "<img" not in page
    assert "&#9492;&#9472; <b>[&#x27;lock&#x27;]" in page
