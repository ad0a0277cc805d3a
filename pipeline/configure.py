"""From Hydra overrides, flags and a config file to one `Config` for each sweep point.

Hydra parses the overrides and composes the groups. The layers, from weakest to strongest, are the schema's
defaults, the chosen groups, the config file, and the command line.
"""

import copy
import dataclasses
import difflib
import itertools
import json
import math
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString, RangeSweep
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onnxfit.conf import providers
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

CONFIG_FORMAT = 1
MAX_POINTS = 10_000
MAX_FILE_BYTES = 1 << 20
GROUPS = {"ep": "name", "optim": "preset", "executor": "name"}
"""Each with the key that records the choice."""


MACHINE_KEYS = ("cache", "executor")
"""They cannot change a result, so the files that we write for others to use leave them out."""


@dataclass(frozen=True)
class Setting:
    """One key and its value, or in a sweep its several values."""

    key: str
    values: tuple[Any, ...]
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.key}={','.join(map(_spelt, self.values))}"


@dataclass(frozen=True)
class Point:
    config: Config
    overrides: tuple[str, ...]
    swept: tuple[str, ...] = ()
    """The overrides that set it apart from the other points."""


def keys(kind: type = Config, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(kind):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from keys(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


KEYS = dict(keys())


class Composer:
    def __init__(self, config_file: Path | None = None, config_dir: Path | None = None) -> None:
        # Hydra's loader, without its process-wide instance, which may be the calling program's.
        search_path = create_config_search_path("pkg://onnxfit.conf")
        if config_dir:
            if not config_dir.is_dir():
                raise BadInput(f"{config_dir}: no such config folder")
            search_path.prepend("user", f"file://{config_dir.absolute()}")
        self._loader = ConfigLoaderImpl(search_path)
        self._parser = OverridesParser.create(self._loader)
        self._composed: dict[tuple[str, ...], DictConfig] = {}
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
        values = list(itertools.islice(override.sweep_iterator(), MAX_POINTS + 1))
        if isinstance(sweep, Glob):
            values = [value for value in values if value not in ("auto", "all")]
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
        config = copy.deepcopy(
            self._with_groups(tuple(f"{group}={choice}" for group, choice in sorted(groups.items())))
        )
        for setting in layers:
            if setting.key not in GROUPS:
                _assign(config, setting.key, setting.values[0])
        try:
            composed = OmegaConf.to_object(config)
        except OmegaConfBaseException as error:
            raise BadInput(f"{error.full_key}: {str(error).splitlines()[0]}") from None
        assert isinstance(composed, Config)
        return _checked(composed)

    def _choice(self, group: str, choice: object) -> str:
        options = self._loader.get_group_options(group)
        spellings = [str(choice), providers.canonical(str(choice)) if group == "ep" else str(choice).lower()]
        if found := next((spelling for spelling in spellings if spelling in options), None):
            return found
        raise BadInput(f"{group}={choice}: no such choice; {nearest(spellings[1], options)}")

    def _with_groups(self, overrides: tuple[str, ...]) -> DictConfig:
        if overrides not in self._composed:
            try:
                groups = self._loader.load_configuration("config", list(overrides), RunMode.RUN, from_shell=False)
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
                raise BadInput(f"the config groups do not compose: {one_line(error)}") from None
            config = OmegaConf.structured(Config)
            own = OmegaConf.to_container(OmegaConf.masked_copy(groups, [str(key) for key in groups if key != "hydra"]))
            for setting in _flatten(own):
                _assign(config, setting.key, setting.values[0])
            self._composed[overrides] = config
        return self._composed[overrides]


def setting(key: str, value: object) -> Setting:
    """From a flag or an argument of the API. The value is taken as it is, whatever characters it has."""
    value = _literal(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
    return Setting(key, (value,), "+" if key.startswith("shapes.") else "")


def is_override(word: str) -> bool:
    return bool(re.match(r"[+~]{0,2}[\w.@-]+=|~[\w.]+$|\+{1,2}shapes\.", word)) and not Path(word).exists()


def nearest(word: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(word, options, 1, cutoff=0.6 if len(options) <= 12 else 0.0)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(options)}"


def value_of(config: Config, key: str) -> Any:
    return operator.attrgetter(key)(config)


def document(config: Config, complete: bool = True) -> dict[str, Any]:
    """What a config file for `-c` holds. Unless `complete`, only what differs from the defaults."""
    tree: dict[str, Any] = {"config_version": CONFIG_FORMAT}
    for key, field in KEYS.items():
        section, _, name = key.rpartition(".")
        if complete or value_of(config, key) not in (field.default, {}):
            (tree.setdefault(section, {}) if section else tree)[name] = value_of(config, key)
    return tree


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
        elif value is not None or prefix or key in KEYS.keys() - {"shapes"}:  # An empty section says nothing.
            yield Setting(f"{prefix}{key}", (value,))


def _assign(config: DictConfig, key: str, value: Any) -> None:
    if key == "shapes" and isinstance(value, dict):
        config.shapes.update(value)
        return
    if key.startswith("shapes."):
        sizes = value if isinstance(value, list) else [value]
        if value is not None and not all(type(size) is int and 0 <= size < 2**63 for size in sizes):
            raise BadInput(f"{key}: a size is a whole number, and a shape is a list of them")
        config.shapes[key.removeprefix("shapes.")] = value
        return
    if key.replace("-", "_") not in KEYS:
        raise BadInput(f"{key}: no such key; {nearest(key, [*KEYS, *GROUPS])}")
    if isinstance(value, dict) or (
        isinstance(value, list) and (key != "model" or not all(isinstance(v, str) for v in value))
    ):
        raise BadInput(f"{key}: it takes one plain value")
    try:
        OmegaConf.update(config, key.replace("-", "_"), value)
    except OmegaConfBaseException:
        kind = getattr(KEYS[key.replace("-", "_")].type, "__args__", [KEYS[key.replace("-", "_")].type])[0]
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind, "text")
        raise BadInput(f"{key}={_spelt(value)}: it must be {wanted}") from None


def _checked(config: Config) -> Config:
    config.shapes = {name: size for name, size in config.shapes.items() if size is not None}
    config.ep.name = providers.canonical(config.ep.name)
    if config.ep.name not in (names := ["auto", "all", *providers.PROVIDERS]):
        raise BadInput(f"ep.name={config.ep.name}: no such provider; {nearest(config.ep.name, names)}")
    for key, field in KEYS.items():
        section, _, name = key.rpartition(".")
        owner = getattr(config, section) if section else config
        if (value := getattr(owner, name)) is None:
            continue
        if choices := field.metadata.get("choices"):
            if value.lower() not in choices:
                raise BadInput(f"{key}={value}: no such choice; {nearest(value.lower(), choices)}")
            setattr(owner, name, value.lower())
        if (least := field.metadata.get("least")) is not None and not least <= value < 1e9:
            raise BadInput(f"{key}={value}: it must be at least {least:g}, and below a billion")
    try:
        config.optim.selection()
    except ValueError as error:
        raise BadInput(str(error)) from None
    return config


def _split(word: str) -> tuple[str, str, str]:
    left, _, text = word.partition("=")
    key = left.lstrip("+~")
    return left[: len(left) - len(key)], key, text


def _literal(text: str) -> str:
    return text.replace("${", "\\${")


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
