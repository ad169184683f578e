"""Each teaching notebook runs from top to bottom, and shows what its text promises."""

import os
import re
import subprocess
import sys

import nbformat
import pytest

from ipython_pickleviz.report.codec import read_report
from ipython_pickleviz.report.model import MIME_TYPE
from tests.lessons.lessons import FOLDER, LESSONS
from tests.support.findings import gist, only

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)


class Executed:
    """A notebook after `jupyter execute`. An added cell, `answer`, does what its exercise asks for."""

    def __init__(self, lesson, folder):
        self.folder = folder
        notebook = nbformat.read(lesson.path, 4)
        if change := ANSWERS.get(lesson.name):
            exercise = next(cell.source for cell in notebook.cells if cell.id == "exercise")
            answer = nbformat.v4.new_code_cell(change(exercise), id="answer")
            answer.metadata.tags = ["raises-exception"]
            notebook.cells.append(answer)
        path = folder / lesson.path.name
        nbformat.write(notebook, path)
        homes = {name: str(folder / f".{name}") for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "HF_HOME")}
        command = [sys.executable, "-m", "jupyter", "execute", "--inplace", "--timeout=300", path.name]
        env = {**os.environ, **homes, "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-6000:]
        self.cells = {cell.id: cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"}
        self.reports = {
            name: read_report(output.data[MIME_TYPE])
            for name, cell in self.cells.items()
            for output in cell.outputs
            if MIME_TYPE in output.get("data", {})
        }

    def error(self, name):
        return "".join(f"{each.ename}: {each.evalue}" for each in self.cells[name].outputs if "ename" in each)

    def text(self, name):
        return "".join(output.data["text/plain"] for output in self.cells[name].outputs if "data" in output)

    def printed(self, name):
        return "".join(output.text for output in self.cells[name].outputs if output.get("name") == "stdout")


ANSWERS = {
    "01-tour": lambda cell: f"%%picklecheck\n{cell}",
    "02-start-methods": lambda cell: f"%%picklecheck --target spawn\n{cell}",
    "04-stateful-dataloader": lambda cell: cell.replace("range(1)", "range(2)"),
    "10-every-worker-has-a-copy": lambda cell: cell.replace('{"length"', '{"index": index, "length"').replace(
        "pass", 'empty += batch["index"][batch["length"] == 0].tolist()'
    ),
}


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """Runs a notebook once, however many tests look at it."""
    runs = {}

    def run(prefix):
        lesson = next(lesson for lesson in LESSONS if lesson.name.startswith(prefix))
        if lesson.name not in runs:
            runs[lesson.name] = Executed(lesson, tmp_path_factory.mktemp(lesson.name))
        return runs[lesson.name]

    return run


def test_every_notebook_is_tested_and_listed():
    names = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
    assert names == [lesson.name for lesson in LESSONS]
    assert re.findall(r"\]\((.*)\.ipynb\)", (FOLDER / "README.md").read_text(encoding="utf-8")) == names


@each_lesson
def test_it_has_no_outputs_and_teaches_in_order(lesson):
    notebook = nbformat.read(lesson.path, 4)
    nbformat.validate(notebook)
    assert not [cell.id for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")]
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", text, re.M)[-1] == "Exercise"
    assert re.findall(r"^## The (failure|graph|repair)$", text, re.M) == ["failure", "graph", "repair"]
    assert ("Apply all" in text) == bool(lesson.repairs)


@pytest.mark.parametrize(
    "lesson",
    [pytest.param(it, id=it.name, marks=() if it.name[:2] in ("01", "10") else pytest.mark.slow) for it in LESSONS],
)
def test_it_fails_finds_and_repairs_as_it_says(execute, lesson):
    run = execute(lesson.name)
    for name, cell in run.cells.items():
        if name != "answer":
            assert bool(run.error(name)) == ("raises-exception" in cell.metadata.get("tags", ())), name
    assert re.search(lesson.raw, run.error("raw"))
    assert {name: gist(report) for name, report in run.reports.items() if name != "answer"} == lesson.findings
    for name in lesson.repairs:
        report = run.reports[name]
        assert report.ok or run.error(name).startswith("PickleCheckError")
        assert report.repair.covers == tuple(range(len(report.findings)))
    assert run.reports["repaired"].ok
    for name, text in [("repaired", lesson.result), *lesson.prints.items()]:
        assert text in run.printed(name)


@pytest.mark.slow
@each_lesson
def test_it_runs_again_among_the_files_that_it_left(execute, lesson):
    assert lesson.result in Executed(lesson, execute(lesson.name).folder).printed("repaired")


def share(report, path):
    return next(node.size for node in report.graph.nodes if node.path == path) / report.crossings[0].size


def test_the_tour_blames_the_connection_that_map_cannot_hash(execute):
    finding = only(execute("01").reports["answer"])
    assert (finding.stage, finding.variable) == ("hash", "lookup")


@pytest.mark.slow
def test_fork_warns_of_spawn_and_a_sampler_never_crosses(execute):
    reports = execute("02").reports
    assert [finding.path for finding in reports["fork"].findings] == ["pad"]
    verdicts = {place.target: place.verdict for place in reports["inspect"].destinations}
    assert [verdicts[method] for method in ("fork", "spawn", "forkserver")] == ["ok", "fails", "fails"]
    assert gist(reports["answer"]) == {("lambda", "by_length.collate_fn")}


@pytest.mark.slow
def test_a_compiled_forward_is_hashed_but_not_sent(execute):
    crossings = execute("03").reports["check"].crossings
    assert {crossing.action: crossing.verdict for crossing in crossings} == {"hash": "ok", "send": "fails"}


@pytest.mark.slow
def test_the_second_epoch_drags_in_the_first_iterator(execute):
    run = execute("04")
    assert run.printed("answer") == "0 ['a be', 'sea deep']\n"
    assert only(run.reports["answer"]).path.endswith(".loader._iterator")


@pytest.mark.slow
def test_a_tokenizer_fails_on_the_way_back_or_outweighs_its_item(execute):
    reports = execute("06").reports
    assert only(reports["check"]).stage == "return"
    assert reports["check"].crossings[-1].summary.endswith("cannot be sent back by a worker")
    assert "no repeats" not in reports["check"].watched
    assert reports["exercise"].crossings[0].size == pytest.approx(500_000, rel=0.2)
    assert share(reports["exercise"], "heavy['tokenizer']") > 0.99


@pytest.mark.slow
def test_the_records_and_a_memory_map_make_up_the_bytes(execute):
    reports = execute("08").reports
    assert share(reports["check"], "corpus.records") > 0.5
    assert reports["check"].repair is None
    assert reports["exercise"].crossings[0].size == pytest.approx(7_400_000, rel=0.01)


@pytest.mark.slow
def test_a_table_costs_a_fraction_of_the_rows_and_a_column_of_lists_does_not(execute):
    rows, table, frame = (execute("09").reports[name] for name in ("check", "repaired", "exercise"))
    assert rows.costs[0].memory > 4 * rows.crossings[0].size
    assert (rows.saving.path, rows.saving.form) == ("characters.rows", "table")
    assert rows.costs[0].memory > 5 * table.costs[0].memory
    assert frame.shares[0].path == "frame['words']"
    assert frame.costs[0].memory > 3 * table.costs[0].memory


def test_the_lanes_show_the_repeats_and_an_item_carries_the_index_back(execute):
    run = execute("10")
    stream, numbers = (only(run.reports[name]).lanes for name in ("check", "random"))
    assert stream[0].batches == stream[1].batches
    assert [(batch.items, batch.repeat) for lane in numbers for batch in lane.batches[:1]] == [("0, 1", 0), ("2, 3", 0)]
    assert "A [0, 1]" in run.text("random")
    assert "2 workers" in run.reports["repaired"].watched
    assert (run.printed("answer"), gist(run.reports["answer"])) == ("Empty clips: [2, 5]\n", set())
