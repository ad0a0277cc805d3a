"""Finding a model's files, on disk or on the Hugging Face Hub."""

import os
import stat
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnxfit.cache import files
from onnxfit.stages.errors import BadInput, OnnxfitError, one_line
from onnxfit.stages.model.records import File

from .fields import split_function
from .jobs import HUB, on_the_hub


def model_file(model: str) -> Path:
    return _download(model) if model.startswith(HUB) else Path(model)


def side_file(path: str | Path | None) -> File | None:
    """Rules, metadata or inputs: small enough to hash on the spot."""
    return None if path is None else small_file(Path(path))


def users_function(setting: str | None) -> tuple[File | None, str]:
    """The file and the name in a setting of the form FILE.py:FUNCTION. Any other has no file."""
    path, name = split_function(setting) or (None, "")
    return side_file(path), name


def small_file(path: Path) -> File:
    stamp = stamp_of(path)
    return File(path, files.digest(files.read_chunks(path)), stamp)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - that one raises for a name that is too long


def stamp_of(path: Path) -> str:
    if not _exists(path):
        raise BadInput(f"{path}: no such file")
    if not stat.S_ISREG(path.stat().st_mode):
        raise BadInput(f"{path}: not a plain file")
    return files.stamp(path)


def data_file(model: str, path: Path, location: str) -> Path:
    """A model may name only files in its own folder or below."""
    relative = PurePosixPath(os.path.normpath(location.replace("\\", "/")).replace(os.sep, "/"))
    if PureWindowsPath(location).anchor or ".." in relative.parts or "\0" in location or not relative.name:
        raise BadInput(f"its weights file {location!r} is outside the model's folder")
    if model.startswith(HUB):
        return _download(f"{model.rpartition('/')[0]}/{relative}")
    # A model that is a link has its data either beside the link or beside the real file.
    folders = [path.parent.resolve(), path.resolve().parent]
    if (file := next((folder / relative for folder in folders if _exists(folder / relative)), None)) is None:
        raise BadInput(one_line(f"its weights file {path.parent / relative} is missing"))
    # In a Hugging Face cache, each file of a snapshot is a link to a blob elsewhere in that cache.
    hub = [
        p.parent.parent for p in folders[0].parents if p.name == "snapshots" and p.parent.name.startswith("models--")
    ]
    blobs = [place for root in hub for place in (root / "blobs", *root.glob("models--*/blobs"))]
    if not any(file.resolve().is_relative_to(folder) for folder in (*folders, *blobs)):
        raise BadInput(f"its weights file {location!r} is a link to somewhere outside the model's folder")
    return file


def _download(address: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    uri = on_the_hub(address)
    huggingface_hub.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        return Path(
            huggingface_hub.hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision)
        )
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        if huggingface_hub.is_offline_mode():
            raise BadInput("it is not in the Hub's cache on this machine, and HF_HUB_OFFLINE is set") from None
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        is_the_users = isinstance(error, errors.HFValidationError) or status in (401, 403, 404)
        status_text = f"no such file on the Hub, or no access to it (HTTP {status})" if status else one_line(error)
        raise (
            BadInput(status_text) if is_the_users else OnnxfitError(f"cannot download it: {one_line(error)}")
        ) from None
