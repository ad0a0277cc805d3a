"""The code that a stage can run: its module, all that this imports of onnxfit, and the files that they read.

Imports are found in the text, since importing or even parsing the modules would take longer than a cached run does.
A module lists as `FILES` what it reads or has a child process run, by paths relative to itself.
"""

import functools
import os.path
import re

import onnxfit.cache
import onnxfit.conf
import onnxfit.stages
from onnxfit.cache import files

ROOTS = {each.__name__: os.path.dirname(str(each.__file__)) for each in (onnxfit.stages, onnxfit.conf, onnxfit.cache)}
IMPORT = re.compile(r"from ((?:\.|onnxfit)[\w.]*) import (\([^)]*\)|.*)")
NAME = re.compile(r"\b[a-z_]+\b")
FILES = re.compile(r"\nFILES = \(([^)]*)\)")
CODEC = os.path.join(os.path.dirname(__file__), "codec.py")
"""Every argument and result goes through it."""


@functools.cache
def digest(*modules: str) -> str:
    return files.digest(sorted(_read(path)[0] for path in closure(*modules)))


def closure(*modules: str) -> set[str]:
    paths: set[str] = set()
    pending = [CODEC, *(path for module in modules for path in _modules("", module))]
    while pending:
        path = pending.pop()
        if path not in paths:
            paths.add(path)
            _, needed = _read(path)
            pending += needed
    return paths


@functools.cache
def _read(path: str) -> tuple[bytes, list[str]]:
    """A digest of the file, and the files that it needs."""
    with open(path, encoding="utf-8") as file:  # As text, since a checkout on Windows may have other line ends.
        text = file.read()
    folder, name = os.path.split(path)
    listed_files = [quoted for listing in FILES.findall(text) for quoted in listing.split('"')[1::2]]
    needed = [os.path.normpath(f"{folder}/{relative}") for relative in listed_files]
    for module, names in IMPORT.findall(text):
        needed += _modules(folder, module, *NAME.findall(names))
    return files.digest([f"{name}\0{text}".encode()]).encode(), needed


def _modules(folder: str, module: str, *names: str) -> list[str]:
    """What `from module import names` runs: each package on the way, the module, and the names that are modules."""
    paths = _on_the_way(folder if module.startswith(".") else "", module)
    if not (paths and paths[-1].endswith("__init__.py")):
        return paths
    package = os.path.dirname(paths[-1])
    return [*paths, *(path for name in names for path in _source(os.path.join(package, name)))]


@functools.cache
def _on_the_way(folder: str, module: str) -> list[str]:
    parts = module.lstrip(".").split(".")
    if dots := len(module) - len(module.lstrip(".")):
        place = folder + "/.." * (dots - 1)
    elif place := ROOTS.get(".".join(parts[:2]), ""):
        del parts[:2]
    else:
        return []
    paths = []
    for part in filter(None, [".", *parts]):
        place = os.path.normpath(f"{place}/{part}")
        paths += _source(place)
    return paths


@functools.cache
def _source(place: str) -> list[str]:
    return [path for path in (os.path.join(place, "__init__.py"), f"{place}.py") if os.path.isfile(path)][:1]
