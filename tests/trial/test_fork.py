import gzip
import logging
import mmap
import multiprocessing
import socket
import sqlite3
import sys
import zipfile

import pytest

from ipython_pickleviz import check
from tests.support import samples
from tests.support.findings import gist


@pytest.fixture
def path(tmp_path):
    with zipfile.ZipFile(tmp_path / "data", "w") as archive:
        archive.writestr("a", "text")
    return tmp_path / "data"


def logger(path):
    log = logging.Logger("own")
    log.addHandler(logging.FileHandler(path, "w"))
    return log


def mapped(path):
    file = path.open("rb")
    return samples.Box(file=file, view=mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def closed(path):
    with path.open() as file:
        return file


@pytest.mark.parametrize(
    "make",
    [open, zipfile.ZipFile, gzip.open, lambda path: sqlite3.connect(f"{path}.db"), lambda _: socket.socketpair()[0]],
)
def test_a_shared_handle_is_a_warning(make, path):
    reader = samples.Reader(make(path))
    report = check(reader, "fork")
    assert report.ok
    assert gist(report, "rule", "stage", "path") == {("shared-handle", "fork", "reader.handle")}


@pytest.mark.parametrize(
    "make",
    [
        logger,
        mapped,
        closed,
        lambda path: path.open("a"),
        lambda _: sqlite3.connect(":memory:"),
        lambda _: sys.__stdout__,
        lambda _: multiprocessing.Queue(),
        lambda path: samples.CarefulReader(path.open()),
    ],
)
def test_what_is_safe_to_share_stays_quiet(make, path):
    assert gist(check(samples.Reader(make(path)), "fork")) == set()


def test_a_handle_that_pickling_would_drop_is_inherited_all_the_same(path):
    reader = samples.Dropping(1, path.open())
    assert gist(check(reader, "fork")) == {("shared-handle", "reader.dropped")}


def test_a_global_handle_that_a_method_reads(cell, path):
    rows = cell(f"source = open({str(path)!r})\nclass Rows:\n def read(self): return source.read()\nrows = Rows()").rows
    assert gist(check(rows, "fork")) == {("shared-handle", "type(rows).read.__globals__['source']")}


def test_a_long_dump_is_loaded_within_a_small_memory_limit(monkeypatch):
    monkeypatch.setenv("PICKLECHECK_MEMORY_MB", "120")
    report = check([f"{index:1000}" for index in range(30_000)])
    assert report.ok
    assert not report.unchecked
