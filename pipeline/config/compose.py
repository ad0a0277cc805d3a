"""From Hydra overrides, flags and a config file to one `Config` for each sweep point.

Hydra parses the overrides and composes the groups. The layers, from weakest to strongest, are the schema's
defaults, the chosen groups, the config file, a model's entry in it, and the command line.
"""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString, RangeSweep
from hydra.errors import HydraException

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

from .. import credentials
from . import documents, fields, masking
from .documents import Tree
from .fields import GROUPS, MAPPINGS, OURS, as_text, mapping_of
from .groups import Groups

MAX_POINTS = 10_000
SHARED = ("cache", "executor", "timeout")
NOT_KEYS = ("hydra", "models", "config_version")


@dataclass(frozen=True)
class Setting:
    """One key and its value, or in a sweep its several values."""

    key: str
    values: tuple[Any, ...]
    prefix: str = ""

    def __str__(self) -> str:
        """As a word of the command line, with its credentials masked."""
        values = (as_text(masking.masked(self.key, value)) for value in self.values)
        return f"{self.prefix}{self.key}={','.join(values)}"


@dataclass(frozen=True)
class Point:
    config: Config
    overrides: tuple[str, ...]
    """As they may be shown: with credentials masked, and yet different for each point."""
    swept: tuple[str, ...] = ()
    """The overrides that set it apart from the other points."""
    members: tuple["Point", ...] = ()
    """With a zoo file, this point for each of its models."""
    in_zoo: bool = False
    config_files: frozenset[Path] = frozenset()
    """The files that the config is composed of."""


class Composer:
    def __init__(self, config: Path | Tree | None = None, folders: Sequence[Path] = ()) -> None:
        """A config file's own folder is searched for groups too, as Hydra's is."""
        document = documents.read(config) if isinstance(config, Path) else config or {}
        beside = [config.parent] if isinstance(config, Path) else []
        self._groups, self._parser = Groups(document, [*folders, *beside]), OverridesParser.create()
        self._files = frozenset([config] if isinstance(config, Path) else [])

    def parse(self, word: str) -> Setting:
        prefix, key, text = _split(word)
        try:
            override = self._parser.parse_override(word)
        except HydraException as error:
            if fields.is_text(key):  # Hydra's grammar has no room for many real paths.
                return Setting(key, (documents.plain(text, is_literal=True),), prefix)
            if masking.secrets_in_words([word]):  # Hydra's message quotes pieces of it.
                raise BadInput(f"{Setting(key, (text,), prefix)}: not a valid override; quote the value") from None
            raise BadInput(f"{word}: not a valid override: {one_line(error).partition(' See https')[0]}") from None
        if fields.is_text(key) and "=" in word and text != "null" and not re.search(r"""[\[('"{]""", text):
            return Setting(key, tuple(each.strip().replace("\\ ", " ") for each in _split_sweep(text)), prefix)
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
        hydra = self._tree([each for each in settings if len(each.values) == 1])["hydra"]
        if multirun := multirun or str(hydra["mode"]).endswith("MULTIRUN"):
            typed, params = {each.key for each in settings}, _sweeper_params(hydra)
            listed = [self.parse(f"{key}={as_text(values)}") for key, values in params.items()]
            settings = [*(each for each in listed if each.key not in typed), *settings]
        swept = [setting for setting in settings if len(setting.values) > 1]
        if swept and not multirun:
            raise BadInput(f"{one_line(swept[0], 80)} is a sweep; add --multirun, or quote the value")
        if math.prod(len(setting.values) for setting in swept) > MAX_POINTS:
            raise BadInput(f"the sweep has more than {MAX_POINTS:,} points, which is the limit")
        if shared := [each.key for each in swept if each.key.partition(".")[0] in SHARED]:
            raise BadInput(f"{shared[0]} cannot be swept: all points share one cache, executor and time limit")
        points = []
        for choice in itertools.product(*(enumerate(setting.values, 1) for setting in settings)):
            of_point = [replace(setting, values=(value,)) for setting, (_, value) in zip(settings, choice, strict=True)]
            config = self._config(of_point)
            entries = [] if any(each.key == "model" for each in of_point) else _entries(self._tree(of_point))
            zoo = [self._config(of_point, entry) for entry in entries]

            overrides, varied = [], []
            for chosen, setting, (number, _) in zip(of_point, settings, choice, strict=True):
                word = _shown(chosen, [config, *zoo])
                if setting in swept:
                    word += f"#{number}" if credentials.MASK in word else ""
                    varied.append(word)
                overrides.append(word)
            point = Point(config, tuple(overrides), tuple(varied), config_files=self._files | self._groups.files)
            members = tuple(replace(point, config=member, in_zoo=True) for member in zoo)
            points.append(replace(point, members=members))
        return points

    def _tree(self, settings: Sequence[Setting]) -> Tree:
        return self._groups.compose({each.key: each.values[0] for each in settings if self._is_choice(each)})

    def _is_choice(self, setting: Setting) -> bool:
        return self._groups.is_chosen_by(setting.key, setting.values[0])

    def _config(self, typed: Sequence[Setting], entry: Sequence[Setting] = ()) -> Config:
        beaten = {f"{each.key}.{GROUPS[each.key]}" for each in typed if each.key in GROUPS}
        settings = [*(each for each in entry if each.key not in beaten), *typed]
        tree, values = self._tree(settings), Tree()
        given = [(each.key, each.values[0]) for each in settings if not self._is_choice(each)]
        for key, value in (*documents.leaves({k: v for k, v in tree.items() if k not in NOT_KEYS}), *given):
            if key in MAPPINGS and isinstance(value, dict):
                values |= {f"{key}.{name}": item for name, item in value.items()}
            elif key in GROUPS:  # As a file that another includes may have it.
                values[f"{key}.{GROUPS[key]}"] = value
            else:
                values[key.replace("-", "_") if key.partition(".")[0] in OURS and not mapping_of(key) else key] = value
        helpers = documents.referred_to([{**tree, "hydra": None}, *given])
        return fields.typed_config(documents.resolved(values, helpers))


def _shown(setting: Setting, configs: Sequence[Config]) -> str:
    """A key that is not ours is there to be interpolated, and so may have become part of a credential."""
    if setting.key.partition(".")[0] in OURS:
        return str(setting)
    secrets = {secret for config in configs for secret in masking.secrets_of(config)}
    return credentials.mask_text(str(setting), secrets)


def _split_sweep(text: str) -> list[str]:
    """Split at each comma that is not within a URL's credential."""
    spans = [range(credential.start, credential.end) for credential in credentials.in_address(text)]
    commas = [place for place, character in enumerate(text) if character == ","]
    cuts = [place for place in commas if not any(place in span for span in spans)]
    return [text[start + 1 : end] for start, end in itertools.pairwise([-1, *cuts, len(text)])]


def _sweeper_params(hydra: Tree) -> Tree:
    params = hydra["sweeper"].get("params") or {} if isinstance(hydra["sweeper"], dict) else {}
    if not isinstance(params, dict):
        raise BadInput("hydra.sweeper.params: it must map keys to sweeps, as in `optim: default,max`")
    return params


def _entries(tree: Tree) -> list[list[Setting]]:
    """The settings of each model in a zoo file."""
    listed = tree.get("models") or []
    if not isinstance(listed, list) or not all(isinstance(e, str | dict) for e in listed):
        raise BadInput("models: it must be a list, each entry a model's path or a mapping of keys")
    entries = [[*from_document({"model": each} if isinstance(each, str) else each, "models")] for each in listed]
    for key in (each.key for entry in entries for each in entry if each.key.partition(".")[0] in SHARED):
        raise BadInput(f"models: {key} cannot differ among them, since they share one cache, executor and time limit")
    return entries


def setting(key: str, value: object) -> Setting:
    """From a flag or an argument of the API. The value is taken as it is, whatever characters it has."""
    value = documents.plain(os.fspath(value) if isinstance(value, os.PathLike) else value, is_literal=True)
    return Setting(key, (value,), "+" if mapping_of(key) else "")


def is_override(word: str) -> bool:
    return bool(re.match(r"[+~]{0,2}[\w.@-]+=|~[\w.]+$|\+{1,2}(shapes|values)\.", word)) and not Path(word).exists()


def from_document(tree: Mapping[str, Any], origin: object) -> Iterator[Setting]:
    return (Setting(key, (value,)) for key, value in documents.leaves(documents.current(tree, origin)))


def _split(word: str) -> tuple[str, str, str]:
    left, _, text = word.partition("=")
    key = left.lstrip("+~")
    return left[: len(left) - len(key)], key, text
