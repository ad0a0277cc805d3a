import os
import pickle
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from command import console, onnxfit
from mishaps import until, weighted

from onnxfit.cache.files import change_time_ns
from onnxfit.cache.store import Store

ROOT, INDEX = Path("cache"), Path("cache/v1/index/cache.db")


def fill(*names):
    """Each result refers to a blob of 1,000 bytes."""
    with Store(ROOT) as store:
        for name in names:
            store.put(name, name.encode(), [store.blobs.put(name.encode() * 1000)])
    next_tick()


def next_tick():
    """The clock of Windows moves 64 times a second, and what was used in a process's first tick counts as its own."""
    now = time.time()
    until(lambda: time.time() > now)


def held(names):
    with Store(ROOT) as store:
        return "".join(name for name in names if store.get(name) == name.encode())


def prune(limit):
    with Store(ROOT) as store:
        return store.prune(limit)


def test_the_least_recently_used_goes_first():
    fill(*"abcd")
    assert held("a") == "a"
    with Store(ROOT) as store:
        store.prune(store.usage().disk_bytes - 4 * 4096)
    assert held("abcd") == "ad"


@pytest.mark.parametrize("action", [lambda store: store.prune(0), Store.clear])
def test_a_blob_in_use_is_never_evicted(action):
    fill(*"ab")
    with Store(ROOT) as user:
        assert user.get("a")
        with Store(ROOT) as other:
            assert action(other) == 2
        assert sorted(user.blobs.read(blob) for blob, _ in user.blobs.sizes()) == [b"a", b"a" * 1000]
    assert prune(0) == 2


def test_a_blob_in_use_is_spared_even_if_the_index_is_lost():
    fill("a")
    with Store(ROOT) as user:
        blob = user.blobs.put(b"in use")
        user.index.delete(f"blob:{blob.digest}")
        prune(0)
        assert [each for each, _ in user.blobs.sizes()] == [blob]
    assert prune(0) == 1


def test_damage_is_noticed_with_size_and_mtime_kept_and_even_after_a_claim():
    with Store(ROOT) as store:
        store.put("key", b"result", [blob := store.blobs.put(b"weight")])
        before = (path := store.blobs.path(blob)).stat()
        changed = change_time_ns(path)
        while change_time_ns(path) == changed:
            path.write_bytes(b"WEIGHT")
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert store.get("key") is None
        assert store.blobs.read(store.blobs.put(b"weight")) == b"weight"
        assert store.get("key") == b"result"


def test_damage_anywhere_in_the_index_is_at_worst_a_miss(tries=120):
    fill(*"abc")
    dice, whole = random.Random(0), INDEX.read_bytes()
    places = [place for place, byte in enumerate(whole) if byte]
    for place in [*range(16, 28), *dice.sample(places, tries)]:
        for file in INDEX.parent.iterdir():
            file.unlink()
        INDEX.write_bytes(whole[:place] + dice.randbytes(1) + whole[place + 1 :])
        with Store(ROOT) as store:
            assert all(store.get(name) in (None, name.encode()) for name in "abc"), place
            assert store.usage().results <= 3
        fill("d")
        assert held("d"), place


class Planted:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_a_planted_pickle_is_never_loaded_and_a_planted_path_never_removed():
    fill(*"ab")
    (victim := Path("victim").absolute()).write_bytes(payload := pickle.dumps(Planted()))
    with closing(sqlite3.connect(INDEX)) as index, index:
        index.execute("UPDATE Cache SET mode = 4, value = ? WHERE key = 'result:a'", [payload])
        index.execute("UPDATE Cache SET mode = 4, value = NULL, filename = ? WHERE key = 'result:b'", [str(victim)])
        index.execute("INSERT INTO Cache (key, raw, mode, value) VALUES (?, 0, 4, ?)", [payload, payload])
    assert held("ab") == ""
    assert [console("cache", action).status for action in ("info", "verify", "prune", "clear")] == [0] * 4
    assert victim.exists() and not Path("unpickled").exists()


WORKER = """
import random, sys, pathlib
from onnxfit.cache.store import Store
dice = random.Random(sys.argv[1])
for _ in range(40):
    with Store(pathlib.Path("cache")) as store:
        name = str(dice.randrange(5))
        if store.get(name) is None:
            store.put(name, name.encode(), [store.blobs.put(name.encode() * 999)])
        blob = store.blobs.put(name.encode() * 999)
        with store.blobs.temporary_folder() as folder, Store(pathlib.Path("cache")) as other:
            other.clear() if dice.random() < 0.3 else other.prune(0)
            assert folder.exists() and store.blobs.read(blob) == name.encode() * 999
"""


def test_processes_that_fill_and_empty_one_store_keep_what_they_use():
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, str(seed)]) for seed in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert not list(ROOT.glob("v1/leases/*"))


def test_the_cache_command():
    def cache(*words):
        result = onnxfit("cache", *words)
        return {**result.document["cache"], "status": result.status}

    assert onnxfit("build", weighted(), "ep=cpu").status == 0
    full, blobs = cache("info"), sorted(ROOT.glob("v1/blobs/*"), key=lambda path: path.stat().st_size)
    assert (full["blobs"], full["bytes"]) == (len(blobs), sum(path.stat().st_size for path in blobs))
    assert cache("verify") == cache("prune") == full

    blobs[-1].write_bytes(b"damaged")
    verified = cache("verify")
    assert (verified["status"], verified["removed"]) == (1, 1) and verified["results"] < full["results"]
    assert full["disk_bytes"] >= 4096 * len(blobs) + INDEX.stat().st_size
    limit = f"cache.size_limit_gb={(room := full['disk_bytes'] - 20_000) / 1e9:.9f}"
    assert 0 < cache("prune", limit)["bytes"] < cache("info")["disk_bytes"] <= room
    assert cache("clear").items() >= {"results": 0, "blobs": 0, "bytes": 0}.items()

    assert onnxfit("build", "model.onnx", "ep=cpu").status == 0
    assert onnxfit("build", "model.onnx", "ep=cpu", limit).ran == []
    assert 0 < cache("info")["bytes"] < cache("info")["disk_bytes"] <= room
