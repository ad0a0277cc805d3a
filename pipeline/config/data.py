"""Finding the files that `--data` means."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput

from .jobs import HUB, visible_files
from .sources import model_file

IMAGES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
TOKENIZER = "tokenizer.json"
PREPROCESSOR = "preprocessor_config.json"
MAX_BATCH = 64
"""Of a folder, only so many files are hashed for each sample that is wanted."""


@dataclass(frozen=True)
class DataFiles:
    kind: Literal["npz", "images", "text"]
    paths: list[Path]
    settings: Path | None
    """The tokenizer.json or the preprocessor_config.json."""


def has_data(config: Config) -> bool:
    return bool(config.data.path)


def files_in(path: Path) -> list[Path]:
    """All the data that a path holds, whatever the limit on samples."""
    return visible_files(path, (".npz", *IMAGES)) if path.is_dir() else [path]


def settings_beside(model: str) -> list[Path]:
    """Where a local model's tokenizer and image settings would be."""
    return [Path(folder, name) for folder in _folders_of(model) for name in (TOKENIZER, PREPROCESSOR)]


def find(config: Config, model: str) -> DataFiles:
    path, limit = Path(str(config.data.path)).expanduser(), config.data.limit
    paths = files_in(path)
    if not paths:
        raise BadInput(f"{path}: no .npz file and no image in this folder")
    if arrays := [each for each in paths if each.suffix.lower() == ".npz"]:
        if len(arrays) < len(paths):
            raise BadInput(f"{path} has both .npz files and images; the data must be one or the other")
        return DataFiles("npz", arrays[: limit + 1], None)
    if paths[0].suffix.lower() in IMAGES:
        settings = config.data.preprocessor or _beside(model, PREPROCESSOR)
        return DataFiles("images", paths[: (limit + 1) * MAX_BATCH], Path(settings) if settings else None)
    if path.suffix.lower() in (".npy", ".pb"):
        return DataFiles("npz", paths, None)  # Its reader says what is wrong with it.
    settings = config.data.tokenizer or _beside(model, TOKENIZER)
    return DataFiles("text", paths, Path(settings) if settings else None)


def _folders_of(model: str) -> list[str]:
    """The model's folder and, where that is the `onnx` folder of a repository, the one above."""
    folder = model.rpartition("/")[0] if model.startswith(HUB) else Path(model).absolute().parent.as_posix()
    return list(dict.fromkeys([folder, folder.removesuffix("/onnx")]))


def _beside(model: str, name: str) -> Path | None:
    for place in _folders_of(model):
        with suppress(BadInput):  # The Hub has no such file.
            if (path := model_file(f"{place}/{name}")).is_file():
                return path
    return None
