"""From Hydra overrides, flags and a config file to one `Config` for each sweep point.

Hydra parses the overrides and composes the groups. The layers, from weakest to strongest, are the schema's
defaults, the chosen groups, the config file, and the command line.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString, RangeSweep
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onnxfit.conf import providers
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

from .. import conf
from .fields import CONFIG_FORMAT, GROUPS, KEYS, MACHINE_KEYS, document, nearest, spelt, typed_config

MAX_POINTS = 10_000
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Setting:
    """One key and its value, or in a sweep its several values."""

    key: str
    values: tuple[Any, ...]
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}={','.join(map(spelt, self.values))}"


@dataclass(frozen=True)
class Point:
    config: Config
    overrides: tuple[str, ...]
    swept: tuple[str, ...] = ()
    """The overrides that set it apart from the other points."""


class Composer:
    def __init__(self, config_file: Path | None = None, config_dir: Path | None = None) -> None:
        if config_dir and not config_dir.is_dir():
            raise BadInput(f"{config_dir}: no such config folder")
        # The parts of Hydra below `compose`, which needs the process-wide instance (that may be the calling
        # program's) and spends longer on Hydra's own config than a cached run takes.
        SourcesRegistry.instance().register(FileConfigSource)
        search_path = ConfigSearchPathImpl()
        for folder in filter(None, [config_dir, Path(conf.__file__).parent]):
            search_path.append("onnxfit", f"file://{folder.absolute()}")
        self._repository = ConfigRepository(search_path)
        self._parser = OverridesParser.create()
        self._composed: dict[tuple[str, ...], list[Setting]] = {}
        self._from_file = list(_read(config_file)) if config_file else []

    def parse(self, word: str) -> Setting:
        prefix, key, text = _split(word)
        is_path = key in KEYS and KEYS[key].metadata.get("path")
        try:
            override = self._parser.parse_override(word)
        except HydraException as error:
            if is_path:  # Hydra's grammar has no room for many real paths.
                return Setting(key, (_literal(text),), prefix)
            raise BadInput(f"{word}: not a valid override: {one_line(error).partition(' See https')[0]}") from None
        if override.is_delete():
            return Setting(key, (None,), prefix)
        if not override.is_sweep_override():
            return Setting(key, (override.value(),), prefix)
        sweep = override.value()
        if override.is_interval_sweep() or (isinstance(sweep, RangeSweep) and not sweep.step):
            raise BadInput(f"{word}: a sweep needs a list, a range with a step, or a glob")
        if isinstance(sweep, Glob) and key not in GROUPS:
            raise BadInput(f"{word}: glob works on the groups {', '.join(GROUPS)}")
        if isinstance(sweep, Glob):
            values = sweep.filter([name for name in self._choices(key) if name not in ("auto", "all")])
        else:
            values = list(itertools.islice(override.sweep_iterator(), MAX_POINTS + 1))
        if not values:
            raise BadInput(f"{word}: the sweep is empty")
        return Setting(key, tuple(value.text if isinstance(value, QuotedString) else value for value in values), prefix)

    def points(self, settings: Sequence[Setting], multirun: bool = False) -> list[Point]:
        swept = [setting for setting in settings if len(setting.values) > 1]
        if swept and not multirun:
            raise BadInput(f"{one_line(swept[0], 80)} is a sweep; add --multirun, or quote the value")
        if math.prod(len(setting.values) for setting in swept) > MAX_POINTS:
            raise BadInput(f"the sweep has more than {MAX_POINTS:,} points, which is the limit")
        if shared := [setting.key for setting in swept if setting.key.partition(".")[0] in (*MACHINE_KEYS, "timeout")]:
            raise BadInput(f"{shared[0]} cannot be swept: all points share one cache, executor and time limit")
        points = []
        for choice in itertools.product(*(setting.values for setting in settings)):
            own = [
                Setting(setting.key, (value,), setting.prefix) for setting, value in zip(settings, choice, strict=True)
            ]
            varied = tuple(str(one) for one, setting in zip(own, settings, strict=True) if setting in swept)
            points.append(Point(self._compose(own), tuple(map(str, own)), varied))
        return points

    def _compose(self, settings: list[Setting]) -> Config:
        typed = {setting.key for setting in settings}
        inherited = [s for s in self._from_file if not any(s.key == f"{g}.{GROUPS[g]}" for g in typed & GROUPS.keys())]
        layers = [*inherited, *settings]
        groups = {s.key: self._choice(s.key, s.values[0]) for s in layers if s.key in GROUPS}
        values: dict[str, Any] = {}
        for each in (*self._of_groups(tuple(f"{group}={choice}" for group, choice in groups.items())), *layers):
            if each.key == "shapes" and isinstance(each.values[0], dict):
                values |= {f"shapes.{name}": size for name, size in each.values[0].items()}
            elif each.key not in GROUPS:
                values[each.key if each.key.startswith("shapes.") else each.key.replace("-", "_")] = each.values[0]
        return typed_config(_interpolated(values))

    def _choices(self, group: str) -> list[str]:
        return self._repository.get_group_options(group)

    def _choice(self, group: str, choice: object) -> str:
        spellings = [str(choice), providers.canonical(str(choice)) if group == "ep" else str(choice).lower()]
        if found := next((spelling for spelling in spellings if spelling in self._choices(group)), None):
            return found
        raise BadInput(f"{group}={choice}: no such choice; {nearest(spellings[1], self._choices(group))}")

    def _of_groups(self, overrides: tuple[str, ...]) -> list[Setting]:
        """What the files in Hydra's defaults list say, in its order."""
        if overrides not in self._composed:
            found: list[Setting] = []
            try:
                parsed = self._parser.parse_overrides(list(overrides))
                for entry in create_defaults_list(self._repository, "config", parsed, False, False).defaults:
                    if loaded := self._repository.load_config(str(entry.config_path)):
                        found += _flatten(
                            OmegaConf.to_container(loaded.config), f"{entry.package}." if entry.package else ""
                        )
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
                raise BadInput(f"the config groups do not compose: {one_line(error)}") from None
            self._composed[overrides] = found
        return self._composed[overrides]


def setting(key: str, value: object) -> Setting:
    """From a flag or an argument of the API. The value is taken as it is, whatever characters it has."""
    value = _literal(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
    return Setting(key, (value,), "+" if key.startswith("shapes.") else "")


def is_override(word: str) -> bool:
    return bool(re.match(r"[+~]{0,2}[\w.@-]+=|~[\w.]+$|\+{1,2}shapes\.", word)) and not Path(word).exists()


def _read(path: Path) -> Iterator[Setting]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"{path}: a config file may have up to {MAX_FILE_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
        # JSON may be indented with tabs, which YAML forbids.
        tree = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text) or {}
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path}: not a YAML or JSON file in UTF-8: {one_line(error)}") from None
    if not isinstance(tree, dict):
        raise BadInput(f"{path}: a config file must be a mapping of keys to values")
    yield from from_document(tree, path)


def from_document(tree: Mapping[str, Any], origin: Path) -> Iterator[Setting]:
    if str(tree.get("config_version", CONFIG_FORMAT)) != str(CONFIG_FORMAT):
        raise BadInput(f"{origin}: config_version {tree['config_version']} needs a newer onnxfit")
    return _flatten({key: value for key, value in tree.items() if key != "config_version"})


def _flatten(tree: Any, prefix: str = "") -> Iterator[Setting]:
    for key, value in tree.items():
        if isinstance(value, dict) and not prefix:
            yield from _flatten(value, f"{key}.")
        elif any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [])) or isinstance(
            value, dict
        ):
            raise BadInput(f"{prefix}{key}: it takes a plain value, or a list of them")
        elif value is not None or prefix or key in KEYS.keys() - {"shapes"}:  # An empty section says nothing.
            yield Setting(f"{prefix}{key}", (value,))


def _interpolated(values: dict[str, Any]) -> dict[str, Any]:
    """With OmegaConf's `${...}` resolved, against the other keys and their defaults."""
    if not (pending := [key for key in values if key in KEYS and "${" in str(values[key])]):
        return values
    tree = OmegaConf.create(document(Config()))
    try:
        for key in values.keys() & KEYS.keys():
            OmegaConf.update(tree, key, values[key])
        return values | {key: OmegaConf.select(tree, key) for key in pending}
    except OmegaConfBaseException as error:
        raise BadInput(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _split(word: str) -> tuple[str, str, str]:
    left, _, text = word.partition("=")
    key = left.lstrip("+~")
    return left[: len(left) - len(key)], key, text


def _literal(text: str) -> str:
    return text.replace("${", "\\${")
