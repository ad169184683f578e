"""Writing a repair's files is atomic, refuses surprises, and can be undone."""

import json
import os
import sys

import pytest

from ipython_pickleviz.repair.diffs import hunks
from ipython_pickleviz.repair.files import RepairConflictError, apply_files, reload_modules, sha256, undo_files
from ipython_pickleviz.repair.plan import RepairPlan
from ipython_pickleviz.report.model import FileEdit, Hunk, Repair, RerunStep


def edit_of(path, before, after, encoding="utf-8"):
    path.write_bytes(before.encode(encoding))
    return FileEdit(path.name, sha256(path.read_bytes()), hunks(before, after))


NEW = FileEdit("new.py", None, (Hunk(0, 0, "x = 1\n"),))


@pytest.mark.parametrize(
    ("before", "encoding"),
    [
        ("a = 'é'\r\nb = 1\r\n", "utf-8"),
        ("# coding: latin-1\na = 'é'\nb = 1", "latin-1"),
        ("a = 'é'\nb = 1\n", "utf-8-sig"),
    ],
)
def test_encoding_endings_and_mode_survive_and_undo_restores_the_bytes(tmp_path, before, encoding):
    path, after = tmp_path / "a.py", before.replace("b = 1", "b = 2")
    edit = edit_of(path, before, after, encoding)
    path.chmod(0o750)
    mode = path.stat().st_mode
    receipt = apply_files([edit, NEW], tmp_path)
    assert path.read_bytes() == after.encode(encoding)
    assert path.stat().st_mode == mode
    undo_files(json.loads(json.dumps(receipt)))
    assert path.read_bytes() == before.encode(encoding)
    assert os.listdir(tmp_path) == ["a.py"]


def test_nothing_is_written_if_one_file_has_changed(tmp_path):
    edit = edit_of(tmp_path / "a.py", "a = 1\n", "a = 2\n")
    (tmp_path / "a.py").write_text("a = 3\n")
    with pytest.raises(RepairConflictError, match="changed since the check"):
        apply_files([NEW, edit], tmp_path)
    assert os.listdir(tmp_path) == ["a.py"]


def test_an_unrelated_file_is_never_replaced(tmp_path):
    (tmp_path / "new.py").write_text("mine = 1\n")
    with pytest.raises(RepairConflictError, match="already exists"):
        apply_files([NEW], tmp_path)
    assert (tmp_path / "new.py").read_text() == "mine = 1\n"


def test_a_failed_write_takes_back_the_earlier_ones(tmp_path):
    edit = edit_of(tmp_path / "a.py", "a = 1\n", "a = 2\n")
    with pytest.raises(RepairConflictError, match="no file was changed"):
        apply_files([edit, FileEdit("missing/b.py", None, NEW.hunks)], tmp_path)
    assert (tmp_path / "a.py").read_text() == "a = 1\n"


@pytest.mark.parametrize("path", ["notes.txt", "../outside.py", "site-packages/a.py"])
def test_only_the_users_python_files_are_written(tmp_path, path):
    root = tmp_path / "root"
    (root / "site-packages").mkdir(parents=True)
    with pytest.raises(RepairConflictError):
        apply_files([FileEdit(path, None, NEW.hunks)], root)
    assert not (root / path).exists()


def test_undo_keeps_later_work(tmp_path):
    receipt = apply_files([NEW], tmp_path)
    (tmp_path / "new.py").write_text("x = 2\n")
    with pytest.raises(RepairConflictError, match="changed since the repair"):
        undo_files(receipt)
    assert (tmp_path / "new.py").read_text() == "x = 2\n"


def test_a_plan_writes_reloads_and_undoes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    edit = edit_of(tmp_path / "planned.py", "a = 1\n", "a = 2\n")
    module = __import__("planned")
    steps = (RerunStep("c", execution_count=3, caution="This cell also writes files."),)
    plan = RepairPlan(Repair(files=(edit,), reload=("planned",), steps=steps), tmp_path)
    assert "In [3]  (This cell also writes files.)" in str(plan)
    assert plan.write_files() == (tmp_path / "planned.py",)
    assert module.a == 2
    plan.undo_files()
    assert module.a == 1
    with pytest.raises(RepairConflictError, match="nothing to undo"):
        plan.undo_files()
    (tmp_path / "planned.py").unlink()
    reload_modules(["planned"])
    assert "planned" not in sys.modules


@pytest.mark.skipif(sys.platform == "win32", reason="it has no owners by number")
def test_a_file_keeps_its_owner_and_its_links(tmp_path):
    real = tmp_path / "real.py"
    edit = edit_of(real, "a = 1000\n", "a = 2\n")
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    (tmp_path / "soft.py").symlink_to(real)
    os.link(real, tmp_path / "hard.py")
    receipt = apply_files([FileEdit("soft.py", edit.base, edit.hunks)], tmp_path)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"a = 2\n"}
    undo_files(receipt)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"a = 1000\n"}
    assert (tmp_path / "soft.py").is_symlink()
    assert (real.stat().st_uid, real.stat().st_gid, real.stat().st_nlink) == (*owner, 2)


def test_a_write_that_stops_half_way_loses_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    edit = edit_of(tmp_path / "a.py", "a = 1\n", "b = 2\n" * 1000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(RepairConflictError, match="no file was changed"):
            apply_files([edit], tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "a.py").read_text() == "a = 1\n"
