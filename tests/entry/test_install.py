"""Installed outside the checkout, with no Node on the path, the package does its main job."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SCRIPT = """
import multiprocessing, sys
if __name__ == "__main__":
    job = {"rows": (n for n in range(3))}
    multiprocessing.get_context("spawn").Process(target=print, args=(job,)).start()
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_a_fresh_install(sources, tmp_path, kind):
    programs = tmp_path / "env" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    (programs / "git").symlink_to(shutil.which("git"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PATH": str(programs)}

    def run(*argv):
        return subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    wanted = f"{sources[kind]}[picture]" if kind == "wheel" else sources[kind]
    assert (installed := run("pip", "install", wanted)).returncode == 0, installed.stderr
    assert "torch" not in run("pip", "freeze").stdout
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run("picklecheck", "--json", "out.json", "--html", "out.html", "script.py").returncode == 1
    report = json.loads((tmp_path / "out.json").read_text())
    assert ([finding["path"] for finding in report["findings"]], bool(report["repair"])) == (["job['rows']"], True)
    page = (tmp_path / "out.html").read_text()
    assert ("image/svg+xml" in page, "&#9492;&#9472;" in page) == (kind == "wheel", True)
    assert "A lambda" in run("ipython", "--ext", "ipython_pickleviz", "-c", "%picklecheck [lambda: 0]").stdout
    extension = programs.parent / "share/jupyter/labextensions/ipython-pickleviz"
    assert list(extension.glob("static/remoteEntry*.js"))
    assert list(programs.parent.glob("lib/*/site-packages/ipython_pickleviz/render/static/widget.js"))
