"""Libraries' objects are drawn as their users know them, and every path can be pasted."""

import queue

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from ipython_pickleviz import check
from tests.support.samples import Box


class Compose:
    def __init__(self, *transforms):
        self.transforms = list(transforms)


def drawn(obj, path="obj"):
    """A node, and the labels of its children."""
    graph = check(obj).graph
    node = next(node for node in graph.nodes if node.path == path)
    for other in graph.nodes[1:]:
        if other.exact:
            eval(other.path, {"obj": obj})
    return node, [edge.label for edge in graph.edges if edge.source == node.id]


def test_a_module_shows_children_parameters_and_buffers_in_order():
    model = nn.Module()
    model.stem, model.layer1 = nn.Conv2d(3, 4, 3), nn.Sequential(nn.BatchNorm2d(4), nn.Linear(300, 300))
    assert drawn(model)[1] == [".stem", ".layer1"]
    assert drawn(model, "obj.layer1")[1][:2] == [".0", ".1"]
    labels = drawn(model, "obj.layer1[0]")[1]
    assert labels[:4] == [".weight", ".bias", ".running_mean", ".running_var"]
    assert not [label for label in labels if "hook" in label]
    assert drawn(model, "obj.stem.weight")[0].detail == "[4, 3, 3, 3] float32 cpu"


PAIRS = TensorDataset(torch.ones(10))


@pytest.mark.parametrize(
    ("make", "detail", "labels"),
    [
        (lambda: Compose(abs, nn.ReLU()), "2 transforms", ["[0]", "[1]"]),
        (lambda: Subset(PAIRS, range(4)), "4 items", [".dataset", ".indices"]),
        (lambda: ConcatDataset([PAIRS, Subset(PAIRS, [1])]), "11 items in 2 datasets", ["[0]", "[1]"]),
        (lambda: pd.DataFrame({"b": [1, 2], "a": ["x", "y"]}), "2 rows, 2 columns", ["['b']", "['a']", ".index"]),
        (lambda: datasets.Dataset.from_dict({"b": [1], "a": ["x"]}), "1 row, 2 columns", ["['b']", "['a']"]),
        (lambda: np.zeros((2, 3), "int16"), "[2, 3] int16", []),
    ],
    ids=["Compose", "Subset", "ConcatDataset", "DataFrame", "Dataset", "ndarray"],
)
def test_containers_and_tables(make, detail, labels):
    node, found = drawn(make())
    assert (node.detail, found[: len(labels)]) == (detail, labels)


def test_the_inside_of_an_object_that_is_blamed_as_a_whole_is_not_healthy():
    data = Box(jobs=queue.Queue(), rows=[1, 2])
    nodes = [node for node in check(data).graph.nodes if node.status != "more"]
    assert {node.status for node in nodes if node.path.startswith("data.jobs.")} == {"unchecked"}
    assert {node.status for node in nodes if node.path.startswith("data.rows")} == {"ok"}
