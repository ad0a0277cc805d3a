"""A small model with weights, and ways to make things go wrong around it."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from models import parse


def weighted(path="model.onnx", seed=0, size=32, data=None):
    """Its build folds one constant, so it has an old weight and a new one. `data` names a file for the weights."""
    nodes = "[neg] n = Neg(v) [first] h = MatMul(x, w) [second] y = MatMul(h, n)"
    model = parse(f"g (float[1,{size}] x) => (float[1,{size}] y) {{ {nodes} }}")
    for name, values in zip("vw", np.random.default_rng(seed).random((2, size, size), np.float32), strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(data), location=data)
    return Path(path)


def endless(path="endless.onnx"):
    """It loads at once, and runs for years."""
    text = """g (float[1] x) => (float[1] y) <int64 n = {1000000000000000}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] z) {
            d = Identity(c)
            z = Neg(a)
        }>
    }"""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text), path)
    return Path(path)


def contents(folder):
    """Hidden files too."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_ended(processes):
    try:
        until(lambda: not any(map(is_running, processes)), 20)
    finally:
        for process in filter(is_running, processes):
            process.kill()


def assert_refused(result, cause, status=2):
    assert (result.status, len(result.stderr.splitlines())) == (status, 1), result.stderr
    assert cause in result.stderr


def zoo(count):
    """Models of a few shapes, all with their own weights. Every fourth is broken, in one of three ways."""
    for number in range(count):
        path = weighted(f"zoo/{number:03}.onnx", number, 20 + number % 50, f"{number}.bin" if number % 3 == 2 else None)
        if number % 4 == 3 and number % 3 == 2:
            Path(f"zoo/{number}.bin").unlink()
        elif number % 4 == 3:
            path.write_bytes(path.read_bytes()[: 500 * (number % 3)])


def symlink(path, target):
    """Windows makes one only for those who have the right, and Wine only says that it has."""
    with suppress(OSError):
        Path(path).symlink_to(target)
    if not Path(path).is_symlink():
        pytest.skip("it takes symbolic links")
