"""Opening and searching the live objects behind a report, in a real kernel."""

import pytest

SETUP = """
import gc, weakref
from ipython_pickleviz.session.exploring import Explorer
calls = []

class Row:
    def __init__(self, n): self.n = n
    def __repr__(self): calls.append("repr")
    def __len__(self): calls.append("len")
    def __eq__(self, other): calls.append("eq")
    def __getattr__(self, name): calls.append(name); raise AttributeError(name)
    @property
    def image(self): calls.append("image")

class Corpus: pass
class Rare: pass
corpus = Corpus()
corpus.rows = [Row(n) for n in range(3000)]
corpus.rows[2500].extra = {"deep key": Rare()}
%picklecheck corpus
"""
ROWS = [0, 0, 0]


@pytest.fixture
def ask(kernel):
    kernel.ok(SETUP)
    token = kernel.value("calls.clear() or list(Explorer._open)[-1]")
    return lambda **question: kernel.ask("explore", token=token, **question)["result"]


def paths(answer):
    return [entry["node"]["path"] for entry in answer["found"]]


def test_a_page_and_a_search_reach_past_the_snapshot_and_run_none_of_its_code(kernel, ask):
    assert paths(ask(route=ROWS, positions=[2998, 2999, 3000])) == ["corpus.rows[2998]", "corpus.rows[2999]"]
    for query in ("deep k", "rare", "rows[2500].extra['deep key']", "corpus.rows.2500.extra.deep key"):
        assert paths(ask(query=query))[-1] == "corpus.rows[2500].extra['deep key']"
    assert ask(query="unicorn")["hits"] == []
    assert kernel.value("calls") == []


def test_it_keeps_nothing_alive_and_says_that_it_is_gone(kernel, ask):
    ask(route=ROWS, positions=[2000])
    ask(query="rare")
    kernel.ok("watched = [weakref.ref(corpus), weakref.ref(corpus.rows[2000])]; del corpus")
    assert kernel.value("[ref() is None for ref in watched]") == [True, True]
    assert "`corpus` is gone" in ask(route=ROWS, positions=[5])["error"]


@pytest.mark.parametrize("change", ["corpus.rows.append(1)", "corpus.rows = corpus.rows[:]", "del corpus.rows"])
def test_it_says_when_the_object_has_changed(kernel, ask, change):
    kernel.ok(change)
    assert "has changed since the check" in ask(route=ROWS, positions=[2000])["error"]


def test_what_the_check_has_not_met_is_not_drawn_as_healthy(kernel, ask):
    kernel.ok("%picklecheck --target pickle corpus\ncorpus.rows[2000].lock = threading.Lock()")
    answer = kernel.ask("explore", token=kernel.value("list(Explorer._open)[-1]"), query="rows[2000].lock")["result"]
    assert [entry["node"]["status"] for entry in answer["found"]] == ["ok", "ok", "unchecked"]


def test_a_path_that_the_report_prints_is_found(kernel):
    kernel.ok("""
from torch.utils.data import ConcatDataset
from ipython_pickleviz.session.exploring import Explorer
both = ConcatDataset([[1], list(range(3000))])
%picklecheck both""")
    token, path = kernel.value("list(Explorer._open)[-1]"), "both.datasets[1][2999]"
    assert paths(kernel.ask("explore", token=token, query=path)["result"])[-1] == path


def test_a_report_of_another_kernel_is_told_so(kernel):
    assert "does not know the report" in kernel.ask("explore", token="0", query="a")["result"]["error"]


def test_a_layer_is_found_by_the_name_that_torch_gives_it(kernel):
    kernel.ok("""
from collections import OrderedDict
from torch import nn
from ipython_pickleviz.session.exploring import Explorer
block = lambda: nn.Sequential(OrderedDict(conv1=nn.Conv2d(1, 1, 1)))
model = nn.Sequential(OrderedDict(layer0=nn.Sequential(block()), layer1=nn.Sequential(block(), block())))
%picklecheck model""")
    answer = kernel.ask("explore", token=kernel.value("list(Explorer._open)[-1]"), query="layer1.0.conv1")["result"]
    assert (len(answer["hits"]), paths(answer)[-1]) == (1, "model.layer1[0].conv1")


def test_a_culprit_behind_a_local_loader_has_a_path_from_the_argument(kernel):
    report = kernel.run("""%%picklecheck
from torch.utils.data import DataLoader
def train():
    rows = [1, {"lock": threading.Lock()}]
    list(DataLoader(rows, num_workers=1, multiprocessing_context="spawn"))
train()""").report
    [finding] = report["findings"]
    assert finding["path"] == report["graph"]["nodes"][finding["node"]]["path"] == "rows[1]['lock']"
