"""The fixes for copies that live apart: each is applied in a real kernel or by the command, and run by real workers."""

import subprocess
import sys
import textwrap

import pytest

from ipython_pickleviz.repair.edits.share import helper_text
from tests.repair import conftest
from tests.repair.harness import declined, opened, prove

kernel, running_kernels = conftest.kernel, conftest.running_kernels
pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loaders fork")

IMPORTS = """\
import random
from functools import partial
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, get_worker_info
"""
FORK = 'num_workers=2, multiprocessing_context="fork"'


def notebook_of(*cells):
    return IMPORTS + "\n# %%\n".join(textwrap.dedent(cell).strip("\n") for cell in cells).replace("FORK", FORK)


def stream(body, more=""):
    """The result is what two workers give, and what the main process gives."""
    members = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    rows = "    def __init__(self, shuffle=False):\n        self.rows, self.shuffle = list(range(12)), shuffle\n"
    checked = """
    loaders = [DataLoader(lines, batch_size=2, FORK), DataLoader(lines, batch_size=2)]
    result = [sorted(n for batch in loader for n in batch.tolist()) for loader in loaders]
    """
    return notebook_of(f"class Lines(IterableDataset):\n{rows}{members}\nlines = Lines()\n{more}", checked)


SPLIT = {
    "returns an iterator": """
        def __iter__(self):
            return iter(self.rows)
        """,
    "returns itself": """
        def __iter__(self):
            self.left = iter(self.rows)
            return self
        def __next__(self):
            return next(self.left)
        """,
    "counts as it goes": """
        def __iter__(self):
            count = 0
            for _ in self.rows:
                yield count
                count += 1
        """,
    "shuffles a copy": """
        def __iter__(self):
            rows = list(self.rows)
            random.shuffle(rows)
            return iter(rows)
        """,
    "shuffles its files": """
        def __iter__(self):
            np.random.shuffle(self.rows)
            for row in self.rows:
                yield row
        """,
    "hands its source to a buffer": """
        def __iter__(self):
            yield from self.mixed(iter(self.rows))
        def mixed(self, items):
            buffer = []
            for item in items:
                buffer.append(item)
                if len(buffer) == 6:
                    random.shuffle(buffer)
                    yield from buffer
                    buffer = []
            yield from buffer
        """,
}


@pytest.mark.parametrize("body", SPLIT.values(), ids=SPLIT)
def test_a_split_stream_has_the_items_of_the_main_process(kernel, body):
    prove(kernel, stream(body), [list(range(12))] * 2, verified=False, has="_split_by_worker")


def test_a_split_is_right_for_an_object_that_shuffles_too(kernel):
    body = """
    def __iter__(self):
        rows = list(self.rows)
        if self.shuffle:
            random.shuffle(rows)
        yield from rows
    """
    prove(kernel, stream(body), [list(range(12))] * 2, verified=False, afresh=False)
    shuffled = f"sorted(DataLoader(Lines(shuffle=True), batch_size=None, {FORK}))"
    assert kernel.value(shuffled) == list(range(12))


NOT_SPLIT = {
    "a permutation": (
        "def __iter__(self):\n    yield from np.random.permutation(self.rows).tolist()",
        "",
        "before it is shuffled",
    ),
    "a flag that shuffles": (
        "def __iter__(self):\n    return iter(random.sample(self.rows, 12) if self.shuffle else self.rows)",
        "",
        "before it is shuffled",
    ),
    "a source that shuffles": (
        """
        def __iter__(self):
            rows = list(self.source)
            random.shuffle(rows)
            yield from rows
        def read(self, source):
            self.source = source
        """,
        "class Source:\n    def __iter__(self):\n        return iter(random.sample(range(12), 12))\n"
        "lines.read(Source())",
        "before it is shuffled",
    ),
    "a header before the buffer": (
        """
        def __iter__(self):
            yield from [-1]
            buffer = []
            for row in self.rows:
                buffer.append(row)
                if len(buffer) == 6:
                    yield buffer.pop(random.randrange(6))
            yield from buffer
        """,
        "",
        "before it is shuffled",
    ),
    "a count before the buffer": (
        """
        def __iter__(self):
            buffer, count = [], 0
            for row in self.rows:
                buffer.append(row - row + count)
                count += 1
                if len(buffer) == 6:
                    yield buffer.pop(random.randrange(6))
            yield from buffer
        """,
        "",
        "before it is shuffled",
    ),
    "read by another stream": (
        "def __iter__(self):\n    return iter(self.rows)",
        "class Outer(IterableDataset):\n    def __init__(self, inner):\n        self.inner = inner\n"
        "    def __iter__(self):\n        yield from self.inner\nouter = Outer(lines)",
        "`Outer` reads it too",
    ),
    "a library's class": (
        "def __iter__(self):\n    return iter(self.rows)",
        "lines = torch.utils.data.datapipes.iter.IterableWrapper(range(12))",
        "not in your code",
    ),
}


@pytest.mark.parametrize(("body", "more", "reason"), NOT_SPLIT.values(), ids=NOT_SPLIT)
def test_a_stream_gets_advice_where_a_split_could_lose_items(kernel, body, more, reason):
    assert reason in declined(kernel, stream(body, more))


NOISE = """
class Noise:
    def __init__(self):
        self.rng = np.random.default_rng(0)
    def __call__(self, *_):
        return self.rng.random()
class Rows(Dataset):
    def __init__(self, *steps):
        self.steps = list(steps)
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return [step() for step in self.steps]
def distinct(loader):
    return len({n for epoch in range(2) for batch in loader for field in batch for n in field.tolist()})
"""
SEEDED = {
    "every kind": (
        """
        class Mixed:
            def __init__(self):
                self.a, self.b = random.Random(0), {"old": np.random.RandomState(1)}
                self.c = torch.Generator().manual_seed(2)
            def __call__(self):
                return self.a.random() + self.b["old"].rand() + torch.rand((), generator=self.c).item()
        loader = DataLoader(Subset(Rows(Noise(), Noise(), Mixed()), range(8)), batch_size=2, FORK)
        """,
        "result = distinct(loader)",
        48,
    ),
    "an earlier function in a dict": (
        """
        def mark(worker_id):
            get_worker_info().dataset.steps.append(partial(float, -1))
        options = dict(batch_size=2, worker_init_fn=mark, persistent_workers=True, FORK)
        loader = DataLoader(Rows(Noise()), **options)
        """,
        "result = distinct(loader)",
        17,
    ),
    "a factory for several": (
        "def make(rows):\n    return DataLoader(rows, batch_size=2, FORK)",
        "train, other = make(Rows(Noise())), make(Rows(float))\nresult = distinct(train), distinct(other)",
        (16, 1),
    ),
    "a method that builds it": (
        """
        class Data:
            def __init__(self):
                self.rows = Rows(Noise())
            def train_dataloader(self):
                return DataLoader(self.rows, batch_size=2, FORK)
        data = Data()
        """,
        "result = distinct(data.train_dataloader())",
        16,
    ),
    "a collate function": (
        """
        class Mask(Noise):
            def __call__(self, items):
                return [self.rng.random(len(items))]
        loader = DataLoader(Rows(), batch_size=2, collate_fn=Mask(), FORK)
        """,
        "result = distinct(loader)",
        16,
    ),
    "a module's global": (
        """
        from crops import Crops
        # %% file crops.py
        import random
        CROPS = random.Random(7)
        class Crops:
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return [CROPS.random()]
        """,
        "result = distinct(DataLoader(Crops(), batch_size=2, FORK))",
        16,
    ),
    "a seeding function that the main process calls too": (
        """
        def set_seed(seed):
            random.seed(seed)
            np.random.seed(seed)
        set_seed(0)
        def draw():
            return random.random() + np.random.rand()
        """,
        "result = distinct(DataLoader(Rows(draw), batch_size=2, worker_init_fn=set_seed, FORK))",
        16,
    ),
    "a function that seeds every library": (
        """
        def seed_worker(worker_id):
            random.seed(worker_id)
            torch.manual_seed(worker_id)
        def draw():
            return torch.rand((), dtype=torch.float64).item()
        loader = DataLoader(Rows(draw, lambda: random.random()), 2, worker_init_fn=seed_worker, FORK)
        """,
        "result = distinct(loader)",
        32,
    ),
    "a lambda that seeds by rank": (
        "rank = 1\ndef draw():\n    return np.random.rand()",
        "result = distinct(DataLoader(Rows(draw), 2, worker_init_fn=lambda w: np.random.seed(9 * rank + w), FORK))",
        16,
    ),
}


@pytest.mark.parametrize(("cell", "checked", "expected"), SEEDED.values(), ids=SEEDED)
def test_no_number_repeats_once_the_workers_are_seeded(kernel, cell, checked, expected):
    prove(kernel, notebook_of(NOISE, cell, checked), expected, verified=False)


@pytest.mark.parametrize(("generator", "init"), [("self.rng", "None"), ("random", "lambda _: random.seed(0)")])
def test_a_generator_that_orders_a_split_stream_is_left_alone(kernel, generator, init):
    cell = f"""
    class Lines(IterableDataset):
        def __init__(self):
            self.rng = random.Random(0)
        def __iter__(self):
            rows, worker = {generator}.sample(range(12), 12), get_worker_info()
            return iter(rows[worker.id :: worker.num_workers])
    """
    checked = f"loader = DataLoader(Lines(), worker_init_fn={init}, FORK)\nlist(loader), list(loader)"
    assert "have to agree" in declined(kernel, notebook_of(cell, checked))


def test_a_stream_is_not_split_and_reseeded_at_once(kernel):
    body = "def __iter__(self):\n    yield from self.rng.sample(self.rows, 12)"
    notebook = opened(kernel, stream(body, "lines.rng = random.Random(0)"))
    assert "seed-in-workers" not in notebook.report.repair.fix_ids
    notebook.apply(notebook.fix("split-stream"))
    assert kernel.value("result") == [list(range(12))] * 2


def test_the_fixes_work_under_spawn_in_a_notebook(kernel):
    cell = """
    from share_with_workers import share_with_workers
    share_with_workers()
    CROPS = random.Random(7)
    class Lines(IterableDataset):
        def __iter__(self):
            yield from range(8)
    class Crops(Rows):
        def __getitem__(self, index):
            return [CROPS.random(), *super().__getitem__(index)]
    """
    checked = """
    lines = DataLoader(Lines(), batch_size=None, num_workers=2, multiprocessing_context="spawn")
    crops = DataLoader(Crops(Noise()), batch_size=2, num_workers=2, multiprocessing_context="spawn")
    result = sorted(lines), len({n for batch in crops for field in batch for n in field.tolist()})
    """
    helper = f"\n# %% file share_with_workers.py\n{helper_text()}"
    prove(kernel, notebook_of(NOISE, cell, checked) + helper, (list(range(8)), 16), verified=False, afresh=False)


SIZES = """
# %% file sizes.py
SIZE = 64
class Images:
    def __init__(self):
        self.scale = 1
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return SIZE * self.scale
# %%
import sizes
images = sizes.Images()
"""


def test_restarting_overrides_a_dict_of_options_and_can_be_undone(kernel):
    built = "options = dict(persistent_workers=True, FORK)\nloader = DataLoader(images, batch_size=None, **options)"
    checked = "result = []\nfor images.scale in (1, 2):\n    result.append(set(loader))"
    notebook = prove(kernel, notebook_of(SIZES, built, checked), [{64}, {128}], verified=False)
    assert "meant to change the data" in notebook.report.compared
    notebook.undo(notebook.reports[0].repair)
    assert kernel.value("loader.persistent_workers") is True


def test_restarting_is_not_offered_for_a_global_that_spawn_imports_anew(kernel):
    checked = """
    loader = DataLoader(images, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    for sizes.SIZE in (64, 128):
        list(loader)
    """
    report = opened(kernel, notebook_of(SIZES, checked)).report
    (finding,) = (item for item in report.findings if item.rule == "stale-workers")
    assert [fix.id for fix in finding.fixes if fix.diff] == []
    assert "imports this value anew" in finding.fixes[0].note


def fixed(folder, text):
    (folder / "job.py").write_text(notebook_of(text) + "\n")
    command = [sys.executable, "-m", "ipython_pickleviz", "--fix", "--review", "job.py"]
    return subprocess.run(command, cwd=folder, text=True, capture_output=True, timeout=300)


def test_the_command_repairs_a_warning_and_says_on_what_grounds_it_holds(tmp_path):
    text = """
    class Lines(IterableDataset):
        def __iter__(self):
            yield from range(8)
    if __name__ == "__main__":
        print(sorted(DataLoader(Lines(), batch_size=None, FORK)))
    """
    done = fixed(tmp_path, text)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, str(list(range(8)))), done.stderr
    assert "This changes the data on purpose" in done.stderr
    assert "round 1 has worked" in done.stderr
    assert "Verified: `Lines`: 2 workers" in done.stderr.splitlines()[-1]
    assert done.stderr.count("Verified: `Lines`") == 1


def test_the_command_takes_back_a_round_of_which_one_finding_stays(tmp_path):
    text = """
    class Lines(IterableDataset):
        def __iter__(self):
            yield from range(8)
    class Noise(Dataset):
        def __init__(self):
            self.rng = random.Random(0)
        def __len__(self):
            return 8
        def __getitem__(self, index):
            return self.rng.random()
    if __name__ == "__main__":
        list(DataLoader(Lines(), FORK))
        loader = DataLoader(Noise(), FORK)
        loader.worker_init_fn = None
        list(loader)
    """
    done = fixed(tmp_path, text)
    assert "round 1 was taken back" in done.stderr
    assert (tmp_path / "job.py").read_text() == notebook_of(text) + "\n"


def test_loaders_that_an_earlier_cell_has_built_in_a_comprehension_are_brought_up_to_date(kernel):
    built = """
    splits = {"train": Rows(Noise()), "test": Rows(float, Noise())}
    loaders = {name: DataLoader(rows, batch_size=2, FORK) for name, rows in splits.items()}
    """
    checked = "result = distinct(loaders['train']), distinct(loaders['test'])"
    prove(kernel, notebook_of(NOISE, built, checked), (16, 17), verified=False)


def test_only_the_loader_with_the_finding_is_edited(kernel):
    built = """
    other = DataLoader(Rows(float), batch_size=2, FORK)
    train = DataLoader(Rows(Noise()), batch_size=4, FORK)
    """
    notebook = prove(
        kernel, notebook_of(NOISE, built, "result = distinct(other), distinct(train)"), (1, 16), verified=False
    )
    assert notebook.text.count("worker_init_fn=") == 1
