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
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString, RangeSweep
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

from . import fields
from .fields import CONFIG_FORMAT, FIELDS, GROUPS, MACHINE_KEYS, MAPPINGS, as_text, mapping_of
from .groups import Groups

MAX_POINTS = 10_000
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Setting:
    """One key and its value, or in a sweep its several values."""

    key: str
    values: tuple[Any, ...]
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}={','.join(map(as_text, self.values))}"


@dataclass(frozen=True)
class Point:
    config: Config
    overrides: tuple[str, ...]
    swept: tuple[str, ...] = ()
    """The overrides that set it apart from the other points."""


class Composer:
    def __init__(self, config_file: Path | None = None, config_dir: Path | None = None) -> None:
        self._groups, self._parser = Groups(config_dir), OverridesParser.create()
        self._from_file = list(_read(config_file)) if config_file else []

    def parse(self, word: str) -> Setting:
        prefix, key, text = _split(word)
        is_path = key in FIELDS and FIELDS[key].metadata.get("path")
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
            values = sweep.filter([name for name in self._groups.choices(key) if name not in ("auto", "all")])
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
        if shared := [each.key for each in swept if each.key.partition(".")[0] in (*MACHINE_KEYS, "timeout")]:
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
        grouped = _flatten(self._groups.compose({each.key: each.values[0] for each in layers if each.key in GROUPS}))
        values: dict[str, Any] = {}
        for each in (*grouped, *layers):
            if each.key in MAPPINGS and isinstance(each.values[0], dict):
                values |= {f"{each.key}.{name}": value for name, value in each.values[0].items()}
            elif each.key not in GROUPS:
                values[each.key if mapping_of(each.key) else each.key.replace("-", "_")] = each.values[0]
        return fields.typed_config(_interpolated(values))


def setting(key: str, value: object) -> Setting:
    """From a flag or an argument of the API. The value is taken as it is, whatever characters it has."""
    value = _literal(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
    return Setting(key, (value,), "+" if mapping_of(key) else "")


def is_override(word: str) -> bool:
    return bool(re.match(r"[+~]{0,2}[\w.@-]+=|~[\w.]+$|\+{1,2}(shapes|values)\.", word)) and not Path(word).exists()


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
    for name, value in tree.items():
        key = f"{prefix}{name}"
        is_section = key in MAPPINGS or any(known.startswith(f"{key}.") for known in FIELDS)
        if isinstance(value, dict) and (is_section or not prefix):
            yield from _flatten(value, f"{key}.")
        elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict | list) for v in value)):
            raise BadInput(f"{key}: it takes a single value, or a list of them")
        elif value is not None or not is_section:  # An empty section says nothing.
            yield Setting(key, (value,))


def _interpolated(values: dict[str, Any]) -> dict[str, Any]:
    """With OmegaConf's `${...}` resolved, against the other keys and their defaults."""
    if not (pending := [key for key in values if key in FIELDS and "${" in str(values[key])]):
        return values
    tree = OmegaConf.create(fields.document(Config()))
    try:
        for key in values.keys() & FIELDS.keys():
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
