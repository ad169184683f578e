"""The engine and the repairs on other versions: `make matrix`, or `nox -s NAME`. Pythons come from conda-forge."""

from __future__ import annotations

import nox

nox.options.default_venv_backend = "micromamba|mamba|conda"
nox.options.reuse_venv = "yes"
nox.options.error_on_external_run = True

TESTS = ("tests/trial", "tests/rules", "tests/boundaries", "tests/entry", "tests/repair")
TOOLS = (
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "cloudpickle",
    "joblib",
    "h5py",
    "omegaconf",
    "openai",
    "beautifulsoup4",
)
CHANNEL = "conda-forge"


def _run(session: nox.Session) -> None:
    session.run("pytest", "-n", "2", "--dist", "loadfile", *(session.posargs or TESTS))


@nox.session
@nox.parametrize("python,ipython", [("3.10", 8), ("3.11", 8), ("3.12", 9), ("3.13", 9), ("3.14", 9)])
def current(session: nox.Session, ipython: int) -> None:
    """The newest libraries that this Python can have."""
    session.conda_install("pytorch=*=cpu*", channel=CHANNEL)
    libraries = "datasets", "torchdata", "tokenizers"
    # On IPython 8, ipykernel 7.3 now and then stops answering, with or without this package.
    kernel = "ipykernel<7" if ipython == 8 else "ipykernel"
    session.install("--editable", ".", f"ipython=={ipython}.*", kernel, *libraries, *TOOLS)
    _run(session)


@nox.session(python="3.10")
def old(session: nox.Session) -> None:
    """The stack of spring 2023."""
    session.conda_install("pytorch=2.0.*=cpu*", "numpy<2", channel=CHANNEL)
    pins = "pyarrow==11.0.0", "pandas<2", "numpy<2", "huggingface_hub==0.13.4", "fsspec==2023.4.0", "setuptools<70"
    session.install("--editable", ".", "datasets==2.11.0", "ipykernel<7", *pins, *TOOLS)
    session.install("--no-deps", "torchdata==0.10.1")
    _run(session)
