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


@pytest.fixture
def s3(monkeypatch):
    """A function that points AWS's clients at a port on loopback."""
    import s3fs

    def at(port):
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
        for name, value in (settings | {"MAX_ATTEMPTS": "1", "EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        s3fs.S3FileSystem.clear_instance_cache()

    return at
