"""The shared cache on each kind of store, and on stores that refuse, dawdle or have other users."""

import errno
import gc
import io
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import s3fs
from command import onnxfit
from mishaps import contents, weighted
from moto.server import create_backend_app
from pyftpdlib.filesystems import AbstractedFS
from servers import PASSWORD, ftp_server, http_server
from werkzeug import Request, Response

from onnxfit.cache import remote
from onnxfit.cache.store import Store

WEIGHT = random.Random(0).randbytes(300_000)
FORBIDDEN = Response("<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)


@contextmanager
def machine(name, url, pushes=False):
    with Store(Path(name)) as store:
        store.remote = remote.Remote(url, store.blobs, pushes)
        yield store


def push(store, key, weight=WEIGHT):
    blob = store.blobs.put(weight)
    store.put(key, key.encode(), [blob], is_shared=True)
    return blob


def assert_has(store, key, blob, weight=WEIGHT):
    assert store.get(key, is_shared=True) == key.encode()
    assert store.fetch(blob).read(blob) == weight


def troubles(store):
    return store.remote.trouble, store.remote.push_trouble


def assert_shares(url, weight=WEIGHT):
    with machine("first", url, pushes=True) as first, machine("second", url) as second:
        assert first.get("key", is_shared=True) is None
        blob = push(first, "key", weight)
        assert second.get("other", is_shared=True) is None
        assert_has(second, "key", blob, weight)
        assert troubles(first) == troubles(second) == (None, None)


@pytest.fixture
def s3_server(s3):
    """moto's S3, behind a function of the request and of moto's application that gives the response."""

    @contextmanager
    def serve(gateway):
        moto = create_backend_app("s3")
        bucket = f"team{random.getrandbits(32)}"
        moto.test_client().put(f"/{bucket}")
        with http_server(Request.application(lambda request: gateway(request, moto))) as port:
            s3(port)
            yield f"s3://{bucket}/onnxfit"

    return serve


def as_it_is(request, moto):
    return Response.from_app(moto, request.environ, buffered=True)


def without_listing(request, moto):
    """As AWS answers those who lack s3:ListBucket."""
    response = as_it_is(request, moto)
    return FORBIDDEN if response.status_code == 404 or "list-type" in request.args else response


def slowly(data):
    """In 15 pieces, over a second and a half."""
    step = len(data) // 15
    for start in range(0, len(data), step):
        time.sleep(0.1)
        yield data[start : start + step]


@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_a_push_over_ftp_makes_its_folders(chain):
    with ftp_server() as url:
        assert_shares(f"{chain}{url}/new/onnxfit")
    assert sorted(Path(name).parent.name for name in contents("ftp")) == ["ac", "cas", "cas"]


def test_a_blob_of_several_blocks_goes_over_ftp():
    with ftp_server() as url:
        assert_shares(url, WEIGHT * 40)


def test_a_blob_of_several_blocks_goes_to_s3(s3_server):
    with s3_server(as_it_is) as url:
        assert_shares(url, WEIGHT * 40)


def test_a_server_that_renames_nothing_over_a_file_is_mended_too():
    class Strict(AbstractedFS):
        def rename(self, source, target):
            if Path(target).exists():
                raise FileExistsError(errno.EEXIST, "File exists")
            super().rename(source, target)

    with ftp_server(abstracted_fs=Strict) as url:
        with machine("first", url, pushes=True) as first:
            blob = push(first, "key")
        Path("ftp/v1/cas", blob.digest).write_bytes(WEIGHT[::-1])
        with machine("second", url, pushes=True) as second:
            with pytest.raises(remote.Lost):
                second.fetch(blob)
            push(second, "key")
        with machine("third", url) as third:
            assert_has(third, "key", blob)


def test_threads_share_one_ftp_connection():
    weights = {f"key{number}": WEIGHT[number:] for number in range(8)}
    with ftp_server() as url, machine("first", url, True) as first, machine("second", url) as second:
        with ThreadPoolExecutor(4) as threads:
            list(
                threads.map(lambda key: assert_has(second, key, push(first, key, weights[key]), weights[key]), weights)
            )
        assert troubles(first) == troubles(second) == (None, None)


def test_an_ftp_session_that_timed_out_is_opened_again():
    ended = threading.Event()

    def on_disconnect(handler):
        type(handler).timeout = 300
        ended.set()

    with ftp_server(timeout=0.3, on_disconnect=on_disconnect) as url, machine("first", url, pushes=True) as first:
        assert ended.wait(60)
        push(first, "key")
        assert troubles(first) == (None, None) and Path("ftp/v1/ac/key").exists()


@pytest.mark.parametrize("fault", ["login", "connection", "silence"])
def test_an_ftp_server_that_refuses_or_is_silent_is_one_note(monkeypatch, fault):
    monkeypatch.setattr(remote, "PATIENCE", 0.3 if fault == "silence" else 60)
    with ftp_server() as url, socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if fault == "silence":
            other.listen()
        url = url.replace(PASSWORD, "wrong") if fault == "login" else f"ftp://127.0.0.1:{other.getsockname()[1]}"
        result = onnxfit("analyze", weighted(), "ep=cpu", f"cache.remote={url}", "cache.push=true")
    assert (result.status, result.stderr) == (0, "")
    assert [note.startswith("The shared cache") for note in result.job["notes"]] == [True]


def test_a_remote_that_cannot_be_written_is_still_read():
    with machine("first", "ftp", pushes=True) as first:
        blob = push(first, "key")
    with ftp_server(permissions="elr") as url, machine("second", url, pushes=True) as second:
        push(second, "other", b"other")
        assert_has(second, "key", blob)
        assert second.remote.trouble is None and "cannot be written" in second.remote.push_trouble


def test_s3_needs_no_right_to_list(s3_server):
    with s3_server(without_listing) as url:
        assert_shares(url)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
def test_an_upload_that_fails_halfway_publishes_nothing(s3_server):
    refusals = [FORBIDDEN]

    def refusing_once(request, moto):
        return refusals.pop() if refusals and request.args.get("partNumber") == "2" else as_it_is(request, moto)

    with s3_server(refusing_once) as url, machine("first", url, pushes=True) as first:
        push(first, "key", WEIGHT * 40)
        gc.collect()
        assert "cannot be written" in first.remote.push_trouble
        assert [size for size in s3fs.S3FileSystem().du(url, total=False).values() if size > len("key")] == []


def test_s3_that_forbids_everything_is_noted(s3_server):
    with s3_server(lambda request, moto: FORBIDDEN) as url, machine("first", url) as first:
        assert first.get("key", is_shared=True) is None
        assert "refused every request" in first.remote.trouble


def test_http_with_a_token_in_its_query_and_403_for_a_missing_key():
    def serve(request):
        path = Path(request.path[1:])
        return Response(path.read_bytes()) if request.args.get("token") == "abc" and path.is_file() else FORBIDDEN

    with machine("first", "shared", pushes=True) as first:
        blob = push(first, "key")
    with (
        http_server(Request.application(serve)) as port,
        machine("second", f"http://127.0.0.1:{port}/shared?token=abc") as second,
    ):
        assert second.get("other", is_shared=True) is None
        assert_has(second, "key", blob)
        assert troubles(second) == (None, None)


@pytest.mark.slow
def test_a_slow_transfer_is_not_silence(s3_server, monkeypatch):
    def throttled(request, moto):
        if (request.content_length or 0) >= len(WEIGHT):
            request.environ["wsgi.input"] = io.BytesIO(b"".join(slowly(request.get_data())))
        response = as_it_is(request, moto)
        if len(response.data) >= len(WEIGHT):
            response.response = slowly(response.data)
        return response

    with s3_server(throttled) as url:
        s3fs.S3FileSystem().exists(url)  # The first request loads botocore.
        monkeypatch.setattr(remote, "PATIENCE", 1)
        monkeypatch.setattr(s3fs.S3FileSystem, "read_timeout", 1)
        assert_shares(url)


def test_a_download_that_stalls_is_silence(monkeypatch):
    released = threading.Event()

    def stalling(data):
        yield data[: len(data) // 2]
        released.wait()

    def serve(request):
        data = Path(request.path[1:]).read_bytes()
        return Response(stalling(data) if data == WEIGHT else data)

    with machine("first", "shared", pushes=True) as first:
        blob = push(first, "key")
    monkeypatch.setattr(remote, "PATIENCE", 0.5)
    with (
        http_server(Request.application(serve)) as port,
        machine("second", f"http://127.0.0.1:{port}/shared") as second,
    ):
        try:
            with pytest.raises(remote.Lost):
                second.fetch(blob)
        finally:
            released.set()
        assert "gave no answer" in second.remote.trouble


@pytest.mark.parametrize("kind", ["folder", "ftp"])
def test_runs_that_push_at_once_see_no_damage(kind):
    keys = [f"key{number}" for number in range(30 if kind == "folder" else 8)]
    together = threading.Barrier(3, timeout=60)

    def run(name):
        with machine(name, url, pushes=True) as store:
            for key in keys:
                together.wait()
                store.remote.get(key)
                # As with a measured time, each run has a result of its own.
                store.put(key, name.encode(), [store.blobs.put(key.encode() + WEIGHT)], is_shared=True)
                store.remote.get(key)
            return troubles(store)

    with ftp_server() as server, ThreadPoolExecutor(3) as threads:
        url = server if kind == "ftp" else "ftp"
        assert list(threads.map(run, "abc")) == [(None, None)] * 3
    assert not [name for name in contents("ftp") if name.endswith(".partial")]
