import pytest

from ipython_pickleviz.render.bundle import WIDGET_TYPE
from ipython_pickleviz.report.codec import to_json
from tests.render.reports import failing
from tests.support.kernel import Kernel

# The test kernel's requests allow no input, like those of nbconvert. A person's front end allows it.
WATCHED = "get_ipython().parent_header['content']['allow_stdin'] = True\n"
PROGRESS = "progress = Progress(); progress.update(1.2, 'pickling'); progress.update(2, '<frames>')\n"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory, pytestconfig):
    with Kernel(tmp_path_factory.mktemp("render"), {"JPY_SESSION_NAME": "train.ipynb"}) as kernel:
        kernel.ok(
            f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n"
            "from ipython_pickleviz.render.bundle import show\n"
            "from ipython_pickleviz.render.progress import Progress\n"
            "from tests.render.reports import failing"
        )
        yield kernel


def test_a_batch_run_gets_one_static_output(kernel):
    run = kernel.ok(PROGRESS + "progress.close(); show(failing())")
    assert run.report == to_json(failing())
    assert [WIDGET_TYPE in bundle for bundle in run.displays] == [False]
    assert run.stdout + run.stderr == ""


@pytest.mark.parametrize(("cell_id", "named"), [("vscode-notebook-cell:/train.ipynb#W0", True), ("a1b2", False)])
def test_vs_code_gets_a_widget_view_and_jupyterlab_does_not(kernel, cell_id, named):
    (bundle,) = kernel.ok(WATCHED + "show(failing())", cell_id=cell_id).displays
    assert (WIDGET_TYPE in bundle) is named


def test_progress_is_one_line_that_is_updated_and_then_emptied(kernel):
    (line,) = kernel.ok(WATCHED + PROGRESS).displays
    assert line["text/plain"] == "picklecheck: <frames> (2 s)"
    assert "&lt;frames&gt;" in line["text/html"]
    assert kernel.ok(WATCHED + PROGRESS + "progress.close()").displays == [{"text/plain": ""}]
    assert kernel.ok(WATCHED + "Progress().close()").displays == []
