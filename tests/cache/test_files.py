import os
import time
from pathlib import Path

import pytest
from command import onnxfit
from mishaps import weighted

from onnxfit.cache import files
from onnxfit.stages.model.identify import CLOCK_TICK


def rewrite_with_times_restored(path, data):
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_stamp_changes_with_a_rewrite_that_restores_the_times_and_not_with_a_read():
    path = Path("größe 模型")
    path.write_bytes(b"old")
    stamp = files.stamp(path)
    time.sleep(CLOCK_TICK)
    with path.open("rb") as reader:
        reader.read()
        assert files.stamp(path) == stamp
    rewrite_with_times_restored(path, b"new")
    assert files.stamp(path) != stamp


def test_a_missing_file_has_no_change_time():
    with pytest.raises(FileNotFoundError):
        files.change_time_ns("missing")


def test_a_model_that_is_rewritten_with_its_times_restored_is_read_again():
    words = ("optimize", weighted(), "--no-verify")
    first = onnxfit(*words).job["output"]["digest"]
    rewrite_with_times_restored(Path("model.onnx"), weighted("other.onnx", seed=1).read_bytes())
    assert onnxfit(*words).job["output"]["digest"] != first
