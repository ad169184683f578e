"""`--compare`: a real worker's items against the parent's."""

import pytest

from ipython_pickleviz import check
from ipython_pickleviz.session.magic_line import split_line
from tests.support.kernel import Kernel

ROWS = """
import random, numpy, torch
rng = numpy.random.default_rng()
class Rows:
    def __init__(self, kind):
        self.kind = kind
    def __len__(self):
        return 40
    def __getitem__(self, at):
        if self.kind == "hash":
            return {"split": "secret" * (hash(str(at)) % 2), "noise": numpy.random.default_rng().random()}
        if self.kind == "dtype":
            return {"x": torch.ones(2) if at == 3 else torch.ones(2, dtype=torch.int8)}
        if self.kind == "raises":
            return 1 / (at != 2 or torch.get_default_dtype() == torch.float64)
        return random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.half), rng.random()
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    (folder / "rows.py").write_text(ROWS)
    with Kernel(folder) as kernel:
        kernel.ok("%load_ext ipython_pickleviz\nimport torch\nfrom rows import Rows")
        kernel.ok("from torch.utils.data import DataLoader\ntorch.set_default_dtype(torch.float64)")
        yield kernel


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("hash", ["['split']` has another value"]),
        ("dtype", ["`item 3['x']`", "float32", "float64", "`torch.set_default_dtype`"]),
        ("raises", ["raised ZeroDivisionError in `__getitem__` at `item 2`"]),
    ],
)
@pytest.mark.slow
def test_a_difference_is_an_error_that_names_the_place_and_no_value(kernel, kind, words):
    run = kernel.ok(
        f"%%picklecheck --compare 30 --target spawn\nrows = list(DataLoader(Rows({kind!r}), None, num_workers=1))"
    )
    [finding] = run.report["findings"]
    assert (run.report["ok"], finding["rule"], finding["severity"]) == (False, "different-data", "error")
    assert all(word in finding["message"] for word in ["`Rows`", *words]), finding["message"]
    assert "secret" not in str(run.report)
    assert kernel.value("len(rows)") == 40


def test_random_augmentation_is_the_same_under_the_same_seeds(kernel):
    report = kernel.ok("%picklecheck --compare Rows('augmented')").report
    assert (report["ok"], report["findings"]) == (True, [])
    assert "a worker started by spawn gave the same first 16 items" in report["compared"]
    assert "Workers lack what `torch.set_default_dtype` has set here" in report["compared"]


POOL = """
from concurrent.futures import ProcessPoolExecutor

class Key:
    def __init__(self, name):
        self.name, self.code = name, hash(name)
    def __hash__(self):
        return self.code
    def __eq__(self, other):
        return self.name == other.name

def has(keys, name):
    return Key(name) in set(keys)

if __name__ == "__main__":
    with ProcessPoolExecutor(1) as pool:
        print([pool.submit({}, name).result() for name in "ab"])
"""


def test_a_pools_tasks_are_compared_and_the_rest_is_unchecked(command):
    done = command(POOL.format("has, [Key('a')]"), "--compare", "--target", "spawn", "script.py")
    assert (done.returncode, done.stdout, "`Key.__init__` calls `hash()`" in done.stderr) == (
        1,
        "[True, False]\n",
        True,
    )
    done = command(POOL.format("str.upper"), "--compare", "--target", "spawn", "script.py")
    assert (done.returncode, "Verified" in done.stderr, "later tasks" in done.stderr) == (0, True, True), done.stderr


def test_comparing_nothing_is_no_success(command):
    done = command("print('ran')", "--compare", "script.py")
    assert (done.returncode, "has compared nothing" in done.stderr) == (1, True)


def test_the_number_is_optional(command):
    assert split_line("--compare rows") == ("--compare", "rows")
    assert split_line("--compare 4 rows") == ("--compare 4", "rows")
    for options in (["--compare"], ["--compare", "4"], ["--compare=4"]):
        assert command("print('ran')", *options, "script.py").stdout == "ran\n"


@pytest.mark.parametrize(
    "options", [{"compare": -1}, {"compare": "4"}, {"compare": 10**6}, {"compare": True, "target": "dill"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="compare"):
        check([], **options)


def test_what_has_no_items_gets_no_tick():
    report = check(object(), compare=True)
    assert not report.ok
    assert "no items to compare" in report.unchecked[0].reason
