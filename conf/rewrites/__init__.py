"""Rewrite rules as data: the format, and the files that ship. docs/rewrites.md describes it for users."""

import functools
from pathlib import Path
from typing import Annotated, Literal

import msgspec

FILES = ("default.json", "qnn.json")

Name = Annotated[str, msgspec.Meta(pattern="^[a-z0-9]+(-[a-z0-9]+)*$")]
Text = str | tuple[str, ...]
"""A graph in ONNX's text syntax, whole or line by line."""


class Pattern(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A pattern of the catalog, in some of its forms or, with none named, in all."""

    pattern: str
    forms: tuple[str, ...] = ()


class Builder(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A target that depends on shapes or attributes, and so is code."""

    builder: str


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    source: Pattern | Text
    target: Builder | Text
    description: str = ""
    alternative: bool = False
    cures: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    caveat: str = ""
    """For whoever reads the file, as the description is."""
    finite_inputs_of: tuple[str, ...] = ()
    """It is exact only if these operators are given no infinity."""


class Group(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    rules: tuple[Rule, ...]
    description: str = ""


class RuleFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    groups: tuple[Group, ...]


def parse(text: str) -> tuple[Group, ...]:
    """Raises `msgspec.DecodeError`, whose message says where the text breaks the format."""
    return msgspec.json.decode(text, type=RuleFile).groups


@functools.cache
def groups() -> tuple[Group, ...]:
    """The groups that ship. Each of their rules is a capability."""
    return tuple(group for name in FILES for group in parse(Path(__file__).with_name(name).read_text("utf-8")))
