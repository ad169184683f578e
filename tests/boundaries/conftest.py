import pytest


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The library, with a cache of this test's own."""
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    module.utils.logging.disable_progress_bar()
    return module
