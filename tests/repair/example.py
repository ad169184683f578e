"""The files of `examples/`: for each fix a program that it repairs, and a snapshot of what it makes of that program."""

import platform
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).with_name("examples")


@dataclass(frozen=True)
class Example:
    """The file `ID.toml`, or `ID.case.toml` for a further example of the fix with that id."""

    name: str
    result: str
    """Once it is repaired: the `repr` of a notebook's `result`, or what a script prints."""
    notebook: str = ""
    """In the form that `harness.py` describes."""
    script: str = ""
    """In place of a notebook, for a fix that only scripts get."""
    safety: str = "review"
    verified: bool = True
    remakes: bool = False
    """These three say how applying it in a kernel ends."""
    needs: str = ""
    """A requirement such as `python<3.11`, where other versions do not have the problem."""

    @property
    def fix_id(self):
        return self.name.partition(".")[0]

    @property
    def snapshot(self):
        return FOLDER / f"{self.name}.diff"

    def is_possible(self):
        if not self.needs:
            return True
        wanted = Requirement(self.needs)
        installed = platform.python_version() if wanted.name == "python" else version(wanted.name)
        return wanted.specifier.contains(installed, prereleases=True)


EXAMPLES = [Example(path.stem, **tomllib.loads(path.read_text("utf-8"))) for path in sorted(FOLDER.glob("*.toml"))]


def each(examples):
    """Parametrize a test with these examples."""
    cases = [
        pytest.param(it, id=it.name, marks=pytest.mark.skipif(not it.is_possible(), reason=f"needs {it.needs}"))
        for it in examples
    ]
    return pytest.mark.parametrize("example", cases)
