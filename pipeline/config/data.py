"""Finding the files that `--data` means."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput
from onnxfit.stages.io.records import InputForm
from onnxfit.stages.samples.records import DataKind, DataSettings
from onnxfit.stages.samples.spreading import spread

from .jobs import HUB, Job, visible_files
from .sources import model_file, side_file

SUFFIXES: dict[DataKind, tuple[str, ...]] = {
    "arrays": (".npy", ".npz"),
    "images": (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    "audio": (".flac", ".mp3", ".ogg", ".wav"),
    "text": (".txt",),
    "tables": (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv"),
}
KIND_OF = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
MEDIA = ("arrays", "images", "audio")
"""A folder of these often has a README or a table beside them."""
TOKENIZER, PREPROCESSOR, MODEL_CONFIG = "tokenizer.json", "preprocessor_config.json", "config.json"
GENERATION_CONFIG = "generation_config.json"
SETTINGS_FILES = (TOKENIZER, PREPROCESSOR, MODEL_CONFIG, GENERATION_CONFIG)
MAX_BATCH = 64
"""Of a folder, only so many files are hashed for each sample that is wanted."""


@dataclass(frozen=True)
class DataFiles:
    kind: DataKind
    paths: list[Path]
    folder: Path | None = None
    all_files: int = 0
    """How many the folder has of this kind, if `paths` are only some."""
    classes: tuple[str, ...] = ()
    """The folders that it is divided into."""
    notes: tuple[str, ...] = ()

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix() if self.folder else ""

    def label_of(self, path: Path) -> str | None:
        return self.name_of(path).partition("/")[0] if self.classes else None


def has_data(config: Config) -> bool:
    return bool(config.data.path or config.data.loader)


def files_in(path: Path) -> list[Path]:
    """All the data that a path holds, whatever the limit on samples."""
    if not path.is_dir():
        return [path]
    return [file for files in _candidates(visible_files(path)).values() for file in files]


def _candidates(files: list[Path]) -> dict[DataKind, list[Path]]:
    """A folder's data by kind: its arrays, images and sound, or else the more numerous of its texts and its tables."""
    by_kind: dict[DataKind, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in KIND_OF and file.name not in SETTINGS_FILES:
            by_kind.setdefault(KIND_OF[file.suffix.lower()], []).append(file)
    if media := {kind: paths for kind, paths in by_kind.items() if kind in MEDIA}:
        return media
    commonest = sorted(by_kind, key=lambda kind: (len(by_kind[kind]), kind == "tables"))[-1:]
    return {kind: by_kind[kind] for kind in commonest}


def settings_beside(model: str) -> list[Path]:
    """Where a local model's tokenizer and other settings would be."""
    return [Path(folder, name) for folder in _folders_of(model) for name in SETTINGS_FILES]


def find(config: Config) -> DataFiles:
    path = Path(str(config.data.path)).expanduser()
    if path.is_dir():
        files = _in_folder(path, config.data.limit)
    else:  # The reader of arrays says what is wrong with a .pb file.
        files = DataFiles(KIND_OF.get(path.suffix.lower(), "arrays" if path.suffix == ".pb" else "text"), [path])
    if config.data.columns and files.kind != "tables":
        raise BadInput(f"data.columns names the columns of a table, and {path} has {files.kind}")
    if config.data.labels and files.kind not in ("tables", "arrays"):
        raise BadInput(f"data.labels names a column or an array; for {files.kind}, make a folder for each class")
    return files


def _in_folder(folder: Path, limit: int) -> DataFiles:
    everything = visible_files(folder)
    candidates = _candidates(everything)
    if not candidates:
        raise BadInput(f"{folder}: no .npz file, image, sound, text or table in this folder")
    if len(candidates) > 1:
        raise BadInput(f"{folder} has both {' and '.join([*candidates][:2])}; the data must be one or the other")
    ((kind, paths),) = candidates.items()

    notes = []
    if skipped := Counter(each.suffix.lower() or "no suffix" for each in sorted(set(everything).difference(paths))):
        listed = ", ".join(f"{count:,} with {suffix}" for suffix, count in skipped.most_common(5))
        notes.append(f"The folder is read as {kind}, so {skipped.total():,} of its files are skipped: {listed}.")
    tops = {path.relative_to(folder).parts[0] for path in paths}
    has_classes = len(tops) > 1 and all(path.parent != folder for path in paths)
    most = len(paths) if kind == "tables" else limit if kind == "arrays" else limit * MAX_BATCH
    chosen = [paths[place] for place in spread(len(paths), most)]
    all_files = len(paths) if len(chosen) < len(paths) else 0
    return DataFiles(kind, chosen, folder, all_files, tuple(sorted(tops)) if has_classes else (), tuple(notes))


def _folders_of(model: str) -> list[str]:
    """The model's folder and, where that is the `onnx` folder of a repository, the one above."""
    folder = model.rpartition("/")[0] if model.startswith(HUB) else Path(model).absolute().parent.as_posix()
    return list(dict.fromkeys([folder, folder.removesuffix("/onnx")]))


def beside(model: str, name: str) -> Path | None:
    for place in _folders_of(model):
        with suppress(BadInput):  # The Hub has no such file.
            path = model_file(f"{place}/{name}")
            if path.is_file():
                return path
    return None


def input_form(job: Job) -> InputForm:
    """What the keys under `io` ask for."""
    io, given = job.config.io, job.config.data
    normalization = None
    if io.dtype == "uint8":
        preprocessor = side_file(given.preprocessor or beside(job.model, PREPROCESSOR))
        normalization = DataSettings(preprocessor=preprocessor, mean=given.mean, std=given.std)
    return InputForm(io.layout == "nhwc", normalization, has_int32_ids=io.ids == "int32")
