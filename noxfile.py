"""The product on other versions and systems: `make matrix`, or `nox -s NAME`. Pythons come from conda-forge."""

from __future__ import annotations

import platform
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "micromamba|mamba|conda"
nox.options.reuse_venv = "yes"
nox.options.error_on_external_run = True

TESTS = ("tests/trial", "tests/rules", "tests/boundaries", "tests/entry", "tests/repair", "tests/workers")
TOOLS = ("-r", "requirements/matrix.txt")
WITHOUT_FORK = ("@tests/portable.txt",)
CHANNEL = "conda-forge"


def _run(session: nox.Session, *more: str) -> None:
    session.run("pytest", "-n", "2", "--dist", "loadfile", *(session.posargs or (*TESTS, *more)))


@nox.session
@nox.parametrize("python,ipython", [("3.10", 8), ("3.11", 8), ("3.12", 9), ("3.13", 9), ("3.14", 9)])
def current(session: nox.Session, ipython: int) -> None:
    """The newest libraries that this Python can have."""
    session.conda_install("pytorch=*=cpu*", channel=CHANNEL)
    libraries = "datasets", "torchdata", "tokenizers<1"
    # On IPython 8, ipykernel 7.3 now and then stops answering, with or without this package.
    kernel = "ipykernel<7" if ipython == 8 else "ipykernel"
    session.install("--editable", ".[picture]", f"ipython=={ipython}.*", kernel, *libraries, *TOOLS)
    _run(session)


@nox.session(python="3.10")
def old(session: nox.Session) -> None:
    """The stack of spring 2023."""
    session.conda_install("pytorch=2.0.*=cpu*", "numpy<2", channel=CHANNEL)
    pins = "pyarrow==11.0.0", "pandas<2", "numpy<2", "huggingface_hub==0.13.4", "fsspec==2023.4.0", "setuptools<70"
    session.install("--editable", ".", "datasets==2.11.0", "ipykernel<7", *pins, *TOOLS)
    session.install("--no-deps", "torchdata==0.10.1")
    _run(session)


@nox.session(venv_backend="venv", reuse_venv=False)
def colab(session: nox.Session) -> None:
    """The packages of Colab and Kaggle, which the install must leave alone; and the widget, in the classic Notebook."""
    pins = "-r", "requirements/colab.txt"

    def frozen() -> set[str]:
        return set(str(session.run("python", "-m", "pip", "freeze", silent=True)).splitlines())

    session.install(*pins, "torch==2.13.0")
    before = frozen()
    session.install("--editable", ".")
    if changed := before - frozen():
        session.error(f"the install replaced {', '.join(sorted(changed))}")
    session.install(*pins, "notebook==6.5.7", "playwright", "torchdata", "tokenizers<1", *TOOLS)
    _run(session, "tests/browser/test_ipywidgets7.py")


@nox.session(python=False)
def windows(session: nox.Session) -> None:
    """Windows' own CPython and torch, under Wine."""
    if missing := [program for program in ("wine", "micromamba") if not shutil.which(program)]:
        session.skip(f"{' and '.join(missing)} must be on PATH; Debian has Wine in the packages wine and wine64")
    if platform.machine() != "x86_64":
        session.skip("Wine runs Windows' Python on x86-64 alone")
    home = Path(".nox/windows").absolute()
    python, second_drive = home / "python", home / "drive_e"
    environment = {
        "WINEPREFIX": str(home / "wine"),
        "WINEDEBUG": "-all",
        # No debugger and no desktop. NumPy needs Microsoft's C runtime, which conda-forge ships, and not Wine's.
        "WINEDLLOVERRIDES": "winedbg.exe,explorer.exe=d;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b",
        "WINEPATH": f"Z:{python};Z:{python}/Library/bin",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP asks for a layout of cores that Wine does not give
        "PYTHONDONTWRITEBYTECODE": "",  # pip left no bytecode, and each worker would compile torch anew
        "OTHER_DRIVE_FOLDER": "E:\\project",
    }
    if not second_drive.exists():
        _install_for_windows(session, python)
        session.run("wine", "winecfg", "-v", "win10", env=environment, silent=True)
        second_drive.mkdir()
        (home / "wine/dosdevices/e:").symlink_to(second_drive)
    (python / "Lib/site-packages/checkout.pth").write_text(f"Z:{Path.cwd()}\n")
    piped = 'true | wine "$@" 2>&1 | cat'  # under Wine, Python can use no other standard streams
    command = "bash", "-o", "pipefail", "-c", piped, "wine", str(python / "python.exe"), "-m", "pytest"
    session.run(
        *command,
        "-p",
        "no:cacheprovider",
        "-m",
        "slow or not slow",
        *(session.posargs or WITHOUT_FORK),
        env=environment,
    )


def _install_for_windows(session: nox.Session, python: Path) -> None:
    """Not Python 3.12, whose ``os.getppid``, which a DataLoader's worker calls, needs what Wine 8 lacks."""
    session.run("micromamba", "create", "-qy", "-p", str(python), "--platform", "win-64", "-c", CHANNEL, "python=3.13")
    shutil.rmtree(python / "lib", ignore_errors=True)  # to Wine it is the same folder as Lib
    (python / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # `platform` does without it, and Wine 8 has no WMI for it
    target = "--target", str(python / "Lib/site-packages"), "--platform", "win_amd64", "--python-version", "3.13"
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:", *target
    ours = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    of_torch = "filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy"
    # pip reads markers as on this system. It would leave out colorama, and give torch its CUDA libraries for Linux.
    session.run(*pip, *ours, *of_torch, "colorama", "ipykernel", "joblib", "numpy", "pytest", "pytest-timeout")
    session.run(*pip, "--no-deps", "torch==2.13.0")
