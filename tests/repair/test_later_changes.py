"""What happens to an object after it is made reaches the workers too, or there is no edit."""

import pytest

from tests.repair.harness import declined, prove

DATABASE = """
import datasets, sqlite3
db = sqlite3.connect("a.db")
db.executescript("create table t (word); insert into t values ('a'), ('A');")
# %%
{set_up}
# %%
def rows():
    for (word,) in db.execute("select word from t where word like 'a'"):
        yield {{"word": word}}
# %%
result = datasets.Dataset.from_generator(rows).to_dict()["word"]
"""


@pytest.mark.parametrize(
    ("set_up", "word"),
    [
        ("db.execute('create temp table t as select * from main.t limit 1'); db.commit()", "temp"),
        ("cursor = db.cursor(); cursor.execute('pragma case_sensitive_like = on')", "case_sensitive_like"),
        ("for name in ['like2']: db.create_function(name, 1, len)", "create_function"),
    ],
)
def test_a_connection_is_not_opened_again_without_its_set_up(kernel, set_up, word):
    assert f"set up (`{word}`)" in declined(kernel, DATABASE.format(set_up=set_up))


def test_a_set_up_that_can_be_repeated_is(kernel):
    prove(kernel, DATABASE.format(set_up="db.execute('pragma case_sensitive_like = on')"), ["a"])


def test_a_function_that_serves_two_connections_reads_each(kernel):
    text = """
    import datasets, sqlite3
    def rows():
        yield {"file": db.execute("pragma database_list").fetchone()[2].rpartition("/")[2]}
    # %%
    db = sqlite3.connect("train.db")
    train = datasets.Dataset.from_generator(rows)
    db = sqlite3.connect("test.db")
    result = train[0]["file"], datasets.Dataset.from_generator(rows)[0]["file"]
    """
    prove(kernel, text, ("train.db", "test.db"))


def test_a_reader_that_a_cell_has_taken_from_is_not_started_again(kernel):
    text = """
    import csv, datasets, pathlib
    pathlib.Path("a.csv").write_text("1\\n2\\n3\\n")
    reader = csv.reader(open("a.csv"))
    # %%
    held_out = next(reader)
    def rows():
        yield from ({"n": n} for (n,) in reader)
    # %%
    result = datasets.Dataset.from_generator(rows)
    """
    assert "would start from its beginning" in declined(kernel, text)


def test_a_view_follows_its_dict_also_after_a_restart(kernel):
    text = """
    class Encoder:
        def __init__(self, vocab):
            self.known = vocab.keys()
        def shared(self, words):
            return sorted(self.known & words)
    vocab = {"a": 0}
    encoder = Encoder(vocab)
    # %%
    vocab["b"] = 1
    # %%
    result = SPAWNED(encoder.shared, {"a", "b", "c"})
    """
    prove(kernel, text, ["a", "b"])


def test_a_generator_whose_variable_changes_later_does_not_become_a_list(kernel):
    text = """
    scale = 1
    numbers = (n * scale for n in range(3))
    # %%
    scale = 2
    # %%
    result = SPAWNED(list, numbers)
    """
    assert "`scale` changes after the generator is made" in declined(kernel, text)


def test_a_vocabulary_that_gets_a_class_keeps_its_entries(kernel):
    text = """
    import collections
    vocab = collections.defaultdict(lambda: len(vocab))
    # %%
    for word in "cab":
        vocab[word]
    # %%
    result = SPAWNED(dict, vocab)
    """
    prove(kernel, text, {"c": 0, "a": 1, "b": 2}, fix="dict-with-missing")


def test_a_tensor_in_a_tensor_dataset_is_detached_without_training_again(kernel):
    text = """
    import torch
    from torch.utils.data import DataLoader, TensorDataset
    weight = torch.ones(2, requires_grad=True)
    features = weight * 3
    data = TensorDataset(torch.zeros(2), features)
    # %%
    loader = DataLoader(data, num_workers=1, multiprocessing_context="spawn")
    result = [y.item() for _, y in loader], features.requires_grad
    """
    prove(kernel, text, ([3.0, 3.0], True))
