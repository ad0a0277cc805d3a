"""The code that a stage can run: its module, all that this imports of onnxfit, and the files that they read.

Imports are found in the text, since importing or even parsing the modules would take longer than a cached run does.
A module lists as `FILES` what it reads or has a child process run, by paths relative to itself.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnxfit.cache
import onnxfit.conf
import onnxfit.stages
from onnxfit.cache import files

ROOTS = {each.__name__: Path(str(each.__file__)).parent for each in (onnxfit.stages, onnxfit.conf, onnxfit.cache)}
IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import (onnxfit[\w.]*))", re.MULTILINE)
FILES = re.compile(r"^FILES = \(([^)]*)\)", re.MULTILINE)
CODEC = Path(__file__).with_name("codec.py")
"""Every argument and result goes through it."""


@functools.cache
def digest(*modules: str) -> str:
    return files.digest(sorted(_read(path)[0] for path in closure(*modules)))


def closure(*modules: str) -> set[Path]:
    found, pending = set[Path](), [CODEC, *(path for module in modules for path in _modules(CODEC, module))]
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += _read(path)[1]
    return found


@functools.cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A digest of the file, and the files that it needs."""
    text = path.read_text(encoding="utf-8")  # Which evens out the line ends of a checkout on Windows.
    needed = [
        Path(os.path.normpath(path.parent / name)) for listed in FILES.findall(text) for name in listed.split('"')[1::2]
    ]
    for origin, names, module in IMPORT.findall(text):
        if (origin or module).startswith((".", "onnxfit")):
            needed += _modules(path, origin or module, *re.findall(r"\w+", names))
    return files.digest([f"{path.parent.name}/{path.name}\0{text}".encode()]).encode(), needed


def _modules(importer: Path, module: str, *names: str) -> Iterator[Path]:
    """What `from module import names` runs: each package on the way, the module, and the names that are modules."""
    parts = module.lstrip(".").split(".")
    if dots := len(module) - len(module.lstrip(".")):
        place = importer.parents[dots - 1]
    elif root := ROOTS.get(".".join(parts[:2])):
        place, parts = root, parts[2:]
    else:
        return
    for part in ["", *parts]:
        yield from _source(place := place / part)
    for name in names if place.is_dir() else ():
        yield from _source(place / name)


@functools.cache
def _source(place: Path) -> list[Path]:
    return [path for path in (place / "__init__.py", place.with_suffix(".py")) if path.is_file()][:1]
