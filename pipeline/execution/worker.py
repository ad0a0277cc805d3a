"""Running a stage in another process: a child of ours, or a Dask worker. Requests and replies are plain JSON."""

import os
import sys
import typing
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import platformdirs

from onnxfit.cache.blobs import Blob
from onnxfit.cache.store import Store
from onnxfit.conf.backends import BACKENDS
from onnxfit.stages.errors import BadInput, OnnxfitError, explain
from onnxfit.stages.providers import hardware
from onnxfit.stages.providers.records import Hardware, Installation
from onnxfit.stages.runtime import children, installed
from onnxfit.stages.workspace import Workspace

from ..credentials import mask_urls
from . import closure, codec
from .mishaps import LOST
from .tasks import Task, imported


class Request(TypedDict):
    function: str
    arguments: dict[str, str]
    blobs: list[str]
    files: dict[str, str]
    """Paths by digest."""
    timeout: float


class Reply(TypedDict, total=False):
    result: str
    blobs: list[str]
    error: str
    exit_code: int
    missing: list[str]
    """The blobs that the worker needs first."""


def cache_folder(configured: str | None) -> Path:
    folder = configured or os.environ.get("ONNXFIT_CACHE") or platformdirs.user_cache_dir("onnxfit")
    if (shown := mask_urls(folder)) != folder:
        raise BadInput(f"the cache folder {shown} is a URL; cache.remote names a shared cache")
    return Path(folder).expanduser().absolute()


def request(task: Task, arguments: dict[str, object], timeout: float) -> Request:
    encoded = {name: codec.encode(value) for name, value in arguments.items()}
    return Request(
        function=task.stage.function.__name__,
        arguments={name: each.json.decode() for name, each in encoded.items()},
        blobs=[blob.digest for each in encoded.values() for blob in each.blobs],
        files={file.digest: str(file.path.absolute()) for each in encoded.values() for file in each.files},
        timeout=timeout,
    )


def execute(request: Request, cache: str | None) -> Reply:
    """Run the stage that a request names. A file whose digest is among the request's blobs has been sent as one."""
    copies: dict[str, Path] = {}
    try:
        with Store(cache_folder(cache)) as store:
            if missing := lacking(store, request["blobs"]):
                return Reply(missing=missing)
            copies = {digest: store.blobs.path(Blob(digest)) for digest in request["files"].keys() & request["blobs"]}

            def locate(digest: str) -> Path:
                return copies.get(digest) or Path(request["files"][digest])

            function = imported(request["function"])
            kinds = typing.get_type_hints(function)
            arguments = {
                name: codec.decode(json.encode(), kinds[name], locate) for name, json in request["arguments"].items()
            }
            json, blobs, _ = codec.encode(function(Workspace(store.blobs, request["timeout"]), **arguments))
            return Reply(result=json.decode(), blobs=[blob.digest for blob in blobs])
    except Exception as error:
        failure = explain(error)
        message = str(failure)
        for digest, copy in copies.items():
            path = Path(request["files"][digest])
            message = message.replace(str(copy), str(path)).replace(digest, path.name)
        return Reply(error=message, exit_code=failure.exit_code)


def lacking(store: Store, digests: list[str]) -> list[str]:
    return [digest for digest in dict.fromkeys(digests) if not store.blobs.claim(Blob(digest))]


def result(task: Task, reply: Reply) -> Any:
    if "error" in reply:
        error_type = BadInput if reply["exit_code"] == BadInput.exit_code else OnnxfitError
        raise error_type(reply["error"])
    if "missing" in reply:
        raise OnnxfitError(LOST)
    return codec.decode(reply["result"].encode(), task.stage.returns)


def software(module: str, libraries: tuple[str, ...]) -> dict[str, str]:
    """The versions of all that a stage runs. msgspec is the codec's."""
    return {"code": closure.digest(module), **installed.versions([*libraries, "msgspec"])}


def provider_versions(provider: str, python: str | None) -> dict[str, str]:
    """The versions of a provider's packages. Empty if it is not installed."""
    packaging = BACKENDS[provider].packaging
    packages = list(dict.fromkeys([*packaging.packages, "onnxruntime"]))
    versions: dict[str, str]
    if python:
        versions = children.call(python, "runtime.installed:versions", {"packages": packages}, 60)
    else:
        versions = installed.versions(packages)
    is_here = not versions.keys().isdisjoint(packaging.packages) and packaging.platform in (None, sys.platform)
    return versions if is_here else {}


def provider_hardware(provider: str, python: str | None) -> dict[str, str]:
    """The provider's real devices, as JSON."""
    return {"devices": msgspec.json.encode(hardware.find(BACKENDS[provider], python)).decode()}


def devices_in(note: Any) -> list[Hardware]:
    """Those in what `provider_hardware` gave. A shared cache may have no such note, or a damaged one."""
    try:
        return msgspec.json.decode(note["devices"], type=list[Hardware])
    except (TypeError, KeyError, msgspec.DecodeError):
        return []


def device_in(note: Any, provider: Installation) -> Hardware | None:
    return next((each for each in devices_in(note) if each.device == provider.target.device), None)
