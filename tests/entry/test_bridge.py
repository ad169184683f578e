import base64
import json

from ipython_pickleviz.bridge import handle
from ipython_pickleviz.render import origin

NEW_FILE = {"path": "frames.py", "base": None, "hunks": [{"start": 0, "end": 0, "text": "SIZE = 1\n"}]}


def ask(action, **details):
    return json.loads(base64.b64decode(handle(json.dumps({"action": action, **details}))))


def test_files_go_to_the_folder_of_the_check_and_can_be_taken_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stamp = origin.stamp()
    (tmp_path / "later").mkdir()
    monkeypatch.chdir(tmp_path / "later")
    receipt = ask("apply", origin=stamp, files=[NEW_FILE])["result"]
    assert (tmp_path / "frames.py").read_text() == "SIZE = 1\n"
    assert ask("undo", receipt=receipt) == {"result": ""}
    assert not list(tmp_path.rglob("*.py"))


def test_a_report_from_another_kernel_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ask("apply", origin="0123456789abcdef", files=[NEW_FILE])["stale"] is True
    assert not list(tmp_path.iterdir())


def test_a_conflict_is_explained_and_the_file_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frames.py").write_text("mine = True\n")
    assert "frames.py already exists" in ask("apply", origin=origin.stamp(), files=[NEW_FILE])["error"]
    assert (tmp_path / "frames.py").read_text() == "mine = True\n"


def test_a_bad_request_gets_an_error_and_not_an_exception():
    assert "upgrade" in ask("teleport")["error"]
    assert "ReportFormatError" in ask("apply", files=[{"path": 3}])["error"]
