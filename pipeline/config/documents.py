"""What a config file holds, as keys with their values."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    GrammarParseError,
    InterpolationKeyError,
    OmegaConfBaseException,
    UnsupportedInterpolationType,
)

from onnxfit.conf import migrations
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

from ..credentials import MASK, is_secret
from . import fields
from .fields import CONFIG_FORMAT, FIELDS, MAPPINGS, OURS, mapping_of

Tree = dict[str, Any]
MAX_FILE_BYTES = 1 << 20
MAX_VALUES, MAX_DEPTH = 100_000, 20
"""An alias counts each time that it is used."""
QUOTED = re.compile(r""" ('(?!<)[^']{3,}'|"[^"]{3,}")""")
"""In a YAML error: a name from the file. Single characters and the parser's own <token> names are not."""
TEXT = "tag:yaml.org,2002:str"


def read(path: Path) -> Tree:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"{path}: a config file may have up to {MAX_FILE_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
        # JSON may be indented with tabs, which YAML forbids.
        tree = json.loads(text) if path.suffix.lower() == ".json" else _from_yaml(text, path)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{path}: not a YAML or JSON file in UTF-8: {describe(error)}") from None
    if not isinstance(tree, dict):
        raise BadInput(f"{path}: a config file must be a mapping of keys to values")
    return current(tree, path)


def _from_yaml(text: str, path: Path) -> object:
    """To YAML, a folder called 1.10 is a number and one called 2026-12-01 a date."""
    loader = yaml.SafeLoader(text)
    if (root := loader.get_single_node()) is None:
        return {}
    pending = [(root, "", 0)]
    for node, key, depth in pending:
        if depth > MAX_DEPTH or len(pending) > MAX_VALUES:
            raise BadInput(f"{path}: a config may have up to {MAX_VALUES:,} values, nested {MAX_DEPTH} deep")
        if isinstance(node, yaml.MappingNode):
            prefix = f"{key}." if key not in ("", "models") else ""
            pending += [(value, f"{prefix}{name.value}", depth + 1) for name, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, key, depth + 1) for item in node.value]
        elif node.tag.endswith(":timestamp") or (
            fields.is_text(key) and node.tag.endswith((":int", ":float", ":bool"))
        ):
            node.tag = TEXT
    return loader.construct_document(root)


def of(config: Mapping[str, Any] | DictConfig) -> Tree:
    """From Python. A DictConfig may be part of a larger one, so it is resolved where it is."""
    if not isinstance(config, DictConfig):
        return current(plain(config), "config")
    try:
        helpers = referred_to([OmegaConf.to_container(config)]) - OURS
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise BadInput(describe(error)) from None
    return current({key: value for key, value in plain(resolved, True).items() if key not in helpers}, "config")


def plain(value: Any, is_literal: bool = False) -> Any:
    """With no NumPy number, tuple or Path in it. With `is_literal`, no text is taken for an interpolation."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | Path):
        return str(value).replace("${", "\\${") if is_literal else str(value)
    if isinstance(value, Mapping):
        return {key: plain(item, is_literal) for key, item in value.items()}
    return [plain(item, is_literal) for item in value] if isinstance(value, Iterable) else value


def current(tree: Mapping[str, Any], origin: object) -> Tree:
    if str(tree.get("config_version", CONFIG_FORMAT)) != str(CONFIG_FORMAT):
        raise BadInput(f"{origin}: config_version {tree['config_version']} needs a newer onnxfit")
    return {key: value for key, value in migrations.config(tree).items() if key != "config_version"}


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What is not ours, such as `defaults` or a helper key, stays whole."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        is_section = key in MAPPINGS or any(known.startswith(f"{key}.") for known in FIELDS)
        if key.partition(".")[0] not in OURS:
            yield key, value
        elif isinstance(value, dict) and (is_section or not prefix):
            yield from leaves(value, f"{key}.")
        elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict | list) for v in value)):
            raise BadInput(f"{key}: it takes a single value, or a list of them")
        elif value is not None or not is_section:  # An empty section says nothing.
            yield key, value


def nested(values: Mapping[str, Any]) -> Tree:
    tree: Tree = {}
    for key, value in values.items():
        mapping = mapping_of(key)
        *sections, name = [*mapping.split("."), key.removeprefix(f"{mapping}.")] if mapping else key.split(".")
        section = functools.reduce(_section, sections, tree)
        if not isinstance(section, dict):
            raise BadInput(f"{key}: {key.rpartition('.')[0]} has a value of its own, and so no keys")
        section[name] = plain(value)
    return tree


def _section(outer: Any, name: str) -> Any:
    return outer.setdefault(name, {}) if isinstance(outer, dict) else None


def referred_to(values: Iterable[object]) -> set[str]:
    return set(re.findall(r"\$\{\s*([\w-]+)", str([*values])))


def resolved(values: Mapping[str, Any], helpers: set[str]) -> Tree:
    """With OmegaConf's `${...}` worked out, against the other keys and their defaults, and without the `helpers`."""
    settings = {key: value for key, value in values.items() if key.partition(".")[0] not in helpers - OURS}
    for key in (key for key in settings if key.partition(".")[0] not in OURS):
        key += f".{next(iter(settings[key]))}" if settings[key] and isinstance(settings[key], dict) else ""
        raise BadInput(f"{key}: no such key; {fields.nearest(key, [*FIELDS, *fields.GROUPS])}")
    if not (pending := [key for key in settings if (key in FIELDS or mapping_of(key)) and "${" in str(settings[key])]):
        return settings
    try:
        whole = OmegaConf.merge(fields.document(Config()), nested(values))
        for key in pending:
            section = mapping_of(key) or key.rpartition(".")[0]
            holder: Any = OmegaConf.select(whole, section) if section else whole
            settings[key] = plain(holder[key.removeprefix(f"{section}.")])
    except OmegaConfBaseException as error:
        raise BadInput(describe(error)) from None
    return settings


def describe(error: Exception) -> str:
    """An error of YAML or OmegaConf in one line, without the text that it quotes, since that may be a credential."""
    if isinstance(error, yaml.MarkedYAMLError):
        problem = QUOTED.sub("", ", ".join(filter(None, [error.context, error.problem])))
        mark = error.problem_mark
        if mark is None:
            return problem
        file = "" if mark.name.startswith("<") else f" of {mark.name}"
        return f"{problem}, in line {mark.line + 1}, column {mark.column + 1}{file}"
    if isinstance(error, OmegaConfBaseException):
        problem = str(error).partition("\n")[0]
        key = str(error.full_key)
        is_literal = isinstance(error, GrammarParseError | InterpolationKeyError | UnsupportedInterpolationType)
        if is_literal and (key.startswith(fields.TAKE_CREDENTIALS) or is_secret(key, MASK)):
            problem = "its ${…} does not resolve; write \\${ where no interpolation is meant"
        return f"{key}: {problem}" if error.full_key else problem
    return one_line(error)
