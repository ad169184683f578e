"""A notebook that has been repaired before: with an earlier release's file, without the file, or out of order."""

from pathlib import Path

import pytest

from ipython_pickleviz.repair.edits.share import FILE, copy_in, helper_text
from ipython_pickleviz.repair.workspace import digest
from ipython_pickleviz.report.codec import read_report
from tests.repair.harness import MAGIC, opened, run_afresh

RELEASED = (Path(__file__).parents[1] / "saved/share_with_workers-1.txt").read_text("utf-8")
IMPORT = "from share_with_workers import share_with_workers"
REPAIRED = f"""
import csv
def f(x):
    return x + csv.field_size_limit()
{IMPORT}
share_with_workers("f", setup=lambda: csv.field_size_limit(500))
# %%
result = SPAWNED(f, 1)
"""


def rules(notebook):
    return [(finding.rule, finding.severity) for finding in notebook.report.findings]


def test_a_change_of_the_file_is_a_new_version():
    hint = "once this version is released, add its digest to EARLIER_RELEASES and count `Version:` up"
    assert digest(helper_text())[:16] == "8ac7f40e1cc4c9c7", hint


@pytest.mark.parametrize(
    ("text", "copy"),
    [
        (RELEASED, "outdated"),
        ("\ufeff" + RELEASED, "outdated"),
        (RELEASED.replace("\n", "\r\n").rstrip(), "outdated"),
        (RELEASED + "# Ours.\n", "edited"),
        (RELEASED.replace("if os.getpid() != pid", "if False"), "edited"),
        (helper_text().replace("\n", "\r\n"), "current"),
        (helper_text() + "# Ours.\n", "edited"),
        ("\udcff", "foreign"),
    ],
    ids=range(8),
)
def test_only_a_copy_that_was_not_edited_is_outdated(tmp_path, text, copy):
    (tmp_path / FILE).write_bytes(text.encode(errors="surrogateescape"))
    assert copy_in(tmp_path) == copy


def test_the_released_file_works_and_is_updated_in_the_running_kernel(kernel):
    old = ("\ufeff" + RELEASED.replace("\n", "\r\n")).encode()
    (kernel.folder / FILE).write_bytes(old)
    notebook = opened(kernel, REPAIRED)
    assert (kernel.value("result"), notebook.report.ok) == (501, True)
    assert rules(notebook) == [("outdated-helper", "warning")]

    repair = notebook.report.repair
    notebook.apply(repair)
    assert (kernel.folder / FILE).read_bytes() == ("\ufeff" + helper_text().replace("\n", "\r\n")).encode()
    assert (kernel.value("result"), rules(notebook), repair.cells) == (501, [], ())
    is_new = "['enabled' in share_with_workers.__kwdefaults__, 'unpatched' in vars(multiprocessing.reduction.dump)]"
    assert kernel.value(is_new) == [True, True]
    kernel.ok("share_with_workers(enabled=False)")
    assert kernel.run("multiprocessing.reduction.ForkingPickler.dumps(lambda: 1)").error.startswith("PicklingError")
    kernel.ok("share_with_workers()")

    assert notebook.undo(repair) == ""
    assert (kernel.folder / FILE).read_bytes() == old
    assert kernel.value(is_new) == [False, False]


def test_an_edited_copy_is_understood_and_never_replaced(kernel):
    edited = RELEASED + "# Ours.\n"
    (kernel.folder / FILE).write_bytes(edited.encode())
    notebook = opened(kernel, REPAIRED)
    assert (kernel.value("result"), rules(notebook)) == (501, [])
    notebook.cells["c0"] += "\ndef h(x):\n    return -x"
    notebook.cells["c1"] = notebook.cells["c1"].replace("(f,", "(h,")
    notebook.run("c0", "c1")
    assert rules(notebook) == [("notebook-definition", "error")]
    notebook.repair_all("review")
    assert (kernel.value("result"), notebook.sources()) == (-1, {FILE: edited})


def test_what_the_released_file_cannot_send_is_repaired_by_the_update(kernel):
    (kernel.folder / FILE).write_bytes(RELEASED.encode())
    text = f"""
    import typing
    class Point(typing.NamedTuple):
        x: int
    def f():
        return Point(3).x
    # %%
    {IMPORT}
    share_with_workers("f")
    result = SPAWNED(f)
    """
    notebook = opened(kernel, text)
    notebook.apply(notebook.report.repair)
    assert (kernel.value("result"), rules(notebook)) == (3, [])


def test_a_failed_import_in_a_cell_that_is_not_checked_is_explained(kernel):
    kernel.ok("%load_ext ipython_pickleviz")
    assert kernel.run(IMPORT, cell_id="imports").error.startswith("ModuleNotFoundError")
    report = read_report(kernel.run("%picklecheck").report)
    assert [finding.rule for finding in report.findings] == ["missing-helper"]
    assert len(report.findings[0].fixes[0].diff.splitlines()) == 3
    assert report.repair.live.rerun == ("imports",)
    assert "Repair applied" in kernel.ok("%picklecheck fix").stdout
    kernel.ok(IMPORT, cell_id="imports")


def test_a_file_that_has_gone_since_its_import_is_offered_again(kernel):
    (kernel.folder / FILE).write_bytes(helper_text().encode())
    notebook = opened(kernel, REPAIRED.replace("# %%", f"__import__('os').remove({FILE!r})\n# %%"))
    assert (kernel.value("result"), rules(notebook)) == (501, [("missing-helper", "warning")])
    notebook.apply(notebook.report.repair)
    assert (rules(notebook), notebook.sources()) == ([], {FILE: helper_text()})


@pytest.mark.parametrize("task", ["f", "lambda x: x + 500"])
def test_a_cell_above_the_call_is_warned_of_where_the_order_is_known(kernel, task):
    (kernel.folder / FILE).write_bytes(helper_text().encode())
    text = REPAIRED.replace(IMPORT, f"csv.field_size_limit(500)\n# %%\n{IMPORT}").replace(
        "SPAWNED(f", f"SPAWNED({task}"
    )
    notebook = opened(kernel, text if task == "f" else text.replace('"f", ', ""))
    assert rules(notebook) == []

    notebook.cells = {key: notebook.cells[key] for key in ("c0", "c2", "c1")}
    kernel.ask("screen", cells=list(notebook.cells.items()))
    notebook.run("c2")
    assert rules(notebook) == [("shared-too-late", "warning")]
    notebook.apply(notebook.report.repair)
    assert rules(notebook) == []
    assert notebook.cells["c2"].startswith(MAGIC)
    assert run_afresh(notebook.cells.values(), notebook.sources()) == "501"


def test_a_call_that_switches_it_off_is_not_extended(kernel):
    (kernel.folder / FILE).write_bytes(helper_text().encode())
    notebook = opened(kernel, REPAIRED.replace("# %%", "share_with_workers(enabled=False)\n# %%"))
    assert [edit.id for edit in notebook.report.repair.cells] == ["c1"]


@pytest.mark.slow
def test_a_checked_rank_gives_its_own_pool_the_notebooks_functions(kernel):
    (kernel.folder / FILE).write_bytes(helper_text().encode())
    text = f"""
    {IMPORT}
    share_with_workers()
    import multiprocessing, pathlib, torch.multiprocessing
    def square(n):
        return n * n
    def train(rank):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pathlib.Path("out").write_text(str(pool.map_async(square, [3]).get(100)))
    # %%
    torch.multiprocessing.spawn(train, nprocs=1)
    result = pathlib.Path("out").read_text()
    """
    notebook = opened(kernel, text)
    assert (rules(notebook), kernel.value("result")) == ([], "[9]")
