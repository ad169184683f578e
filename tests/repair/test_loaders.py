"""Repairs for real DataLoaders: tensors, compiled models, items that cannot come back, and shared handles."""

from tests.repair.harness import prove, repair_each

PRELUDE = """
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset
def load(data, **options):
    return DataLoader(data, num_workers=1, multiprocessing_context="fork", timeout=120, **options)
layer = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.constant_(layer.weight, 2.0)
"""


def test_items_become_plain_data(kernel):
    cells = [
        (
            """
            class A(Dataset):
                def __len__(self): return 1
                def __getitem__(self, i):
                    y = layer(torch.ones(1)) + 1
                    return y, i
            # %%
            result = [y.item() for y, _ in load(A(), batch_size=None)]
            """,
            [3.0],
            "y.detach(), i",
        ),
        (
            """
            class B(IterableDataset):
                def __iter__(self):
                    item = {}
                    item["y"] = -layer(torch.ones(1))
                    item["names"] = {"a": 1}.keys()
                    item["steps"] = (n for n in range(2))
                    yield item
            # %%
            result = [[b["y"].item(), b["names"], b["steps"]] for b in load(B(), batch_size=None, collate_fn=dict)]
            """,
            [[-2.0, ["a"], [0, 1]]],
            "layer(torch.ones(1))).detach()",
        ),
        (
            """
            def embed(rows):
                return {"y": layer(torch.tensor([rows]))}
            # %%
            loader = DataLoader([1.0], collate_fn=embed, num_workers=1, multiprocessing_context="fork", timeout=120)
            result = [b["y"].item() for b in loader]
            """,
            [2.0],
            ".detach()}",
        ),
        (
            """
            from collections import defaultdict
            class C(Dataset):
                def __len__(self): return 1
                def __getitem__(self, i):
                    class Item:
                        n = 5
                    return Item(), defaultdict(lambda: i + 1)
            # %%
            result = [[a.n, b[0]] for a, b in load(Subset(C(), [0]), batch_size=None, collate_fn=tuple)]
            """,
            [[5, 1]],
            "partial(",
        ),
    ]
    repair_each(kernel, PRELUDE, cells)


def test_forked_workers_get_handles_of_their_own(kernel):
    prelude = (
        PRELUDE
        + "open('t.txt', 'w').write('ab')\nimport zipfile\n"
        + "with zipfile.ZipFile('t.zip', 'w') as z: z.writestr('a', 'cd')"
    )
    cells = [
        (
            """
            class A(IterableDataset):
                def __init__(self, path):
                    self.file = open(path)
                def __iter__(self):
                    yield self.file.read()
            # %%
            loader = load(A("t.txt"), batch_size=None)
            result = [*loader, *loader]
            """,
            ["ab", "ab"],
            "getpid",
        ),
        (
            """
            # %% file zipped.py
            import zipfile
            class Zipped:
            \tdef __init__(self, path):
            \t\tself.path = path
            \t\tself.archive = zipfile.ZipFile(self.path)
            \tdef __len__(self):
            \t\treturn 1
            \tdef __getitem__(self, i):
            \t\treturn self.archive.read("a").decode()
            # %%
            from zipped import Zipped
            # %%
            result = list(load(Zipped("t.zip"), batch_size=None))
            """,
            ["cd"],
            "\t\tif self._archive_pid",
        ),
        (
            """
            class Lazy(Dataset):
                def __init__(self):
                    self.file = None
                def __len__(self): return 1
                def __getitem__(self, i):
                    if self.file is None:
                        self.file = open("t.txt", "rb", buffering=0)
                    return self.file.read(1).decode()
            lazy = Lazy()
            lazy[0]
            # %%
            result = list(load(lazy, batch_size=None))
            """,
            ["b"],
            "own_position(self._file",
        ),
    ]
    repair_each(kernel, prelude, cells)


def spawned(text):
    return (
        text
        + """
    # %%
    result = list(DataLoader(data, batch_size=None, num_workers=1, multiprocessing_context="spawn"))
    result = result == [data[0]]
    """
    )


def test_models_generators_and_graphs_in_a_dataset(kernel):
    text = """
    import torch
    from torch.utils.data import DataLoader, Dataset
    class Pipeline(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.jit.script(torch.nn.Linear(1, 1))
            self.second = torch.nn.Linear(1, 1)
        def forward(self, x):
            return self.second(self.first(x))
    class Data(Dataset):
        def __init__(self, traced, rng):
            self.pipeline, self.traced = Pipeline(), traced
            self.rng = rng
            self.features = [self.pipeline(torch.ones(1)) for _ in range(2)]
        def __len__(self):
            return 1
        def __getitem__(self, i):
            noise = torch.rand(1, generator=self.rng)
            return self.traced(self.pipeline(self.features[0] + noise)).item()
    rng = torch.Generator()
    torch.rand(3, generator=rng)
    data = Data(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), rng)
    """
    prove(kernel, spawned(text), True, afresh=False)


def test_torch_objects_inside_library_objects(kernel):
    text = """
    # %% file held.py
    import torch
    class Data(list):
        def __getitem__(self, i):
            parts = list.__getitem__(self, 0)
            return parts.model(torch.rand(1, generator=parts.rng)).item()
    # %%
    import types, torch
    from held import Data
    from torch.utils.data import DataLoader
    data = Data([types.SimpleNamespace(rng=torch.Generator(), model=torch.jit.script(torch.nn.Linear(1, 1)))])
    """
    prove(kernel, spawned(text), True, has="copyreg.pickle(torch.Generator")


def test_h5_parts_and_a_compiled_function(kernel):
    text = """
    import h5py, os, torch
    from torch.utils.data import DataLoader
    if not os.path.exists("a.h5"):
        with h5py.File("a.h5", "w") as out:
            out["x"], out["y"] = [1], [2]
    class Data:
        def __init__(self, path, y):
            file = h5py.File(path, "r")
            self.x = file["x"]
            self.y = y
            self.step = torch.compile(self.twice, backend="eager")
        def twice(self, t):
            return t * 2
        def __len__(self):
            return 1
        def __getitem__(self, i):
            return self.step(torch.tensor(self.x[0] + self.y[0])).item()
    data = Data("a.h5", h5py.File("a.h5")["y"])
    """
    prove(kernel, spawned(text), True, afresh=False)
