import os

import pytest

from onnxfit.cache.store import Store
from onnxfit.stages.workspace import Workspace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def workspace(tmp_path):
    with Store(tmp_path / "store") as store:
        yield Workspace(store.blobs)


@pytest.fixture(autouse=True)
def own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNXFIT_CACHE", str(tmp_path / "cache"))
