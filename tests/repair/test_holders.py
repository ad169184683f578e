"""What a worker would silently get wrong about a holder, and advice that fits where no edit is right."""

from tests.repair.harness import declined, opened, prove, troubles

MAPS = """
    import mmap, pathlib
    for name in "ab":
        pathlib.Path(f"{name}.bin").write_text(name)
    class Maps:
        __slots__ = ("maps", "size")
        def __init__(self, folder):
            self.maps, self.size = [], 0
            for path in sorted(pathlib.Path(folder).glob("*.bin")):
                with open(path, "rb") as file:
                    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.maps.append(data)
                self.size += len(data)
        def read(self):
            return [data[:] for data in self.maps], self.size
    maps = Maps(".")
    %s
    # %%%%
    result = SPAWNED(maps.read)
    """


def test_a_worker_opens_the_files_that_the_parent_listed(kernel):
    notebook = prove(kernel, MAPS % "", ([b"a", b"b"], 2), afresh=False, remakes=True, verified=False)
    kernel.ok('pathlib.Path("0.bin").write_text("late")')
    notebook.run("c1")
    assert kernel.value("repr(result)") == repr(([b"a", b"b"], 2))


def test_a_list_that_was_changed_since_is_not_filled_again(kernel):
    assert "changed from outside its class" in declined(kernel, MAPS % "maps.maps.reverse()")


def test_a_method_that_was_replaced_on_one_object_is_found_and_sent(kernel):
    text = """
    # %% file rows.py
    class Rows:
        def load(self):
            return "of the class"
        def read(self):
            return self.load()
    def load(self):
        return "of the object"
    # %%
    import types, rows
    data = rows.Rows()
    data.load = types.MethodType(rows.load, data)
    # %%
    result = SPAWNED(data.read)
    """
    notebook = prove(kernel, text, "of the object", afresh=False, remakes=True)
    assert [finding.rule for finding in notebook.reports[0].findings] == ["replaced-method"]


def test_each_cause_of_a_failing_load_is_one_finding_with_advice_of_its_own(kernel):
    text = """
    # %% file parts.py
    import types
    class Forwards:
        def __init__(self):
            self.inner = 1
        def __getattr__(self, name):
            return getattr(self.inner, name)
    class Forgets:
        def __getstate__(self):
            return {"a": 1}
        def __setstate__(self, state):
            self.b = state["b"]
    class Binds:
        def __init__(self):
            for name in "xyz":
                setattr(self, name, types.MethodType(lambda self: 1, self))
    # %%
    import parts
    result = SPAWNED(len, [parts.Forwards(), parts.Forgets(), parts.Binds()])
    """
    forwards, forgets, binds = troubles(opened(kernel, text).report)
    assert "`__getattr__`" in forwards.advice
    assert "`__getstate__` returns all" in forgets.advice
    assert "`functools.partial`" in binds.advice
    assert "__getattr__" not in forgets.advice + binds.advice
    assert binds.count == 3


def test_a_parametrized_model_is_saved_by_its_state_dict(kernel):
    text = """
    import torch
    model = torch.nn.Sequential(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2)))
    # %%
    torch.save(model, "model.pt")
    """
    advice = declined(kernel, text)
    assert "torch.save(model.state_dict(), path)" in advice
    assert "worker" not in advice


def test_a_connection_arrives_with_its_arguments_and_settings(kernel):
    text = """
    import sqlite3
    sqlite3.connect("a.db").executescript("create table t(n pair, s); insert into t values (1, 'a')")
    class Shards:
        def __init__(self, paths, wait):
            self.all = []
            for path in paths:
                self.all.append(sqlite3.connect(f"file:{path}?mode=ro", wait, sqlite3.PARSE_DECLTYPES, uri=True,
                                                isolation_level=None, check_same_thread=False))
        def read(self):
            sqlite3.register_converter("pair", lambda value: [value, value])
            return self.all[0].execute("select * from t").fetchone(), self.all[0].isolation_level
    shards = Shards(["a.db", "a.db"], 9)
    shards.all.pop().close()
    shards.all[0].text_factory = bytes
    # %%
    result = SPAWNED(shards.read)
    """
    notebook = prove(kernel, text, (([b"1", b"1"], b"a"), None), has='as_uri() + "?mode=ro"', afresh=False)
    assert "without your `timeout`" in " ".join(notebook.reports[0].repair.notes)


def test_a_memory_map_is_read_on_from_where_it_stands(kernel):
    text = """
    import mmap, pathlib
    pathlib.Path("a.bin").write_text("headbody")
    class Reader:
        def __init__(self, path):
            with open(path, "rb") as file:
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        def read(self):
            return self.data.read(4)
    reader = Reader("a.bin")
    reader.read()
    # %%
    result = SPAWNED(reader.read)
    """
    prove(kernel, text, b"body", afresh=False, remakes=True)


def test_what_datasets_commonly_hold_is_repaired_in_one_round(kernel):
    text = """
    import mmap, pathlib, sqlite3, threading
    from tqdm.auto import tqdm
    pathlib.Path("a.bin").write_text("ab")
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    class Data:
        def __init__(self, db):
            self.rows = db.execute('select 1 as "a b", 2').fetchall()
            self.data, self.start = self.index("a.bin")
            self.local = threading.local()
            self.bar = tqdm(total=1)
        def index(self, path):
            with open(path, "rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), 0
        def read(self):
            if not hasattr(self.local, "row"):
                self.local.row = self.rows[0]
            self.bar.update()
            return self.local.row["a b"], self.local.row[1], self.data[self.start :]
    data = Data(db)
    data.start = 1
    # %%
    result = SPAWNED(data.read)
    """
    notebook = prove(kernel, text, (1, 2, b"b"), afresh=False)
    rules = sorted(finding.rule for finding in notebook.reports[0].findings)
    assert rules == ["concurrency", "notebook-definition", "open-handle", "open-handle", "unknown"]


def test_a_second_round_restores_what_the_first_one_reads(kernel):
    text = """
    import sqlite3, struct
    class Packer:
        def __init__(self, db):
            self.layout = struct.Struct(db.execute("select 'B'").fetchone()[0])
        def pack(self):
            return self.layout.pack(65)
    db = sqlite3.connect(":memory:", check_same_thread=False)
    packer = Packer(db)
    # %%
    result = SPAWNED(packer.pack)
    """
    prove(kernel, text, b"A", afresh=False, rounds=2)
