"""Another package adds a library and a known type. Its code is that of the manual, and pip really installs it."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
COURIER = """
import pickle

class Parcel:
    def __init__(self, label):
        self.label, self._seal = label, (n for n in label)

def ship(goods):
    return pickle.loads(pickle.dumps(goods))
"""
SCRIPT = """
import courier
class Order:
    def __init__(self, parcel):
        self.parcel = parcel
order = Order(courier.Parcel("tea"))
print(courier.ship(order).parcel.label)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    library, kind = re.findall(r"^```py\n(.*?)^```", MANUAL, re.M | re.S)[-2:]
    points = "[ipython_pickleviz.libraries]\na = shipping\nb = absent\n[ipython_pickleviz.types]\na = parcels:PARCEL\n"
    files = {
        "site-packages/courier.py": COURIER,
        "shipping.py": library,
        "parcels.py": kind,
        "plug-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: plug\nVersion: 1\n",
        "plug-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "plug-1.dist-info/entry_points.txt": points,
        "plug-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / "plug-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name.removeprefix("site-packages/"), text)
    command = [sys.executable, "-m", "pip", "install", "--no-index", "--target", "site-packages", wheel.filename]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "site-packages"


def test_its_call_is_checked_its_type_is_blamed_and_repaired_and_a_broken_one_is_named(site, tmp_path):
    def run(*arguments):
        env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])}
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, text=True, capture_output=True)

    (tmp_path / "job.py").write_text(SCRIPT)
    checked = run("-m", "ipython_pickleviz", "--json", "report.json", "job.py")
    assert checked.returncode == 1, checked.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert [crossing["label"] for crossing in report["crossings"]] == ["courier.ship"]
    assert [(item["rule"], item["path"]) for item in report["findings"]] == [("network-client", "order.parcel")]
    assert [item["path"] for item in report["unchecked"] if "plugin could not be loaded" in item["reason"]] == [
        "absent"
    ]

    code = f"from ipython_pickleviz import Report; Report.from_dict({report}).repair.write_files()"
    assert run("-c", code).returncode == 0
    assert run("job.py").stdout == "tea\n"
