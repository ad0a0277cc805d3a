"""Finding, reading and writing rule files."""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from onnxfit.conf import migrations

from ..errors import BadInput, one_line
from .records import BLOCKS, RULES_FORMAT, Rule, RuleBook, Target

SHIPPED = Path(__file__).with_name("rules")
FILES = ("rules/qnn-npu.json", "rules/openvino-npu.json")
"""The books that others may differ from."""


class Heading(msgspec.Struct, frozen=True):
    """The fields of a rule file that say which chip it is for."""

    source: str
    options: dict[str, str] = {}
    differs_from: str | None = None

    @property
    def is_sampled(self) -> bool:
        return self.source == "sampled" or self.differs_from is not None


def file_names(target: Target) -> list[str]:
    """The names that a target's rule file may have: for its chip, for its device, and for all devices."""
    names = [f"{target.provider}-{target.device}.json", f"{target.provider}.json"]
    if target.options:
        names.insert(0, f"{target.provider}-{target.device}-{'-'.join(target.options.values())}.json")
    return names


def find(target: Target, folders: Sequence[Path | None] = (SHIPPED,)) -> Path | None:
    """The target's rule file in the first folder that has one. Rules that name a chip say nothing of another."""
    paths = (folder / name for folder in folders if folder for name in file_names(target))
    for path in paths:
        if path.is_file() and (not target.options or heading(path).options in ({}, target.options)):
            return path
    return None


def in_use(target: Target, folder: Path | None) -> Path | None:
    """The target's own rule file, or else the shipped one of a chip with the same architecture."""
    alike = replace(target, options=target.backend.chip_with_rules_for(target.chip).options) if target.chip else target
    return find(target, [folder, SHIPPED]) or find(alike)


def place_for(target: Target, folder: Path) -> Path:
    """Where a new book goes, which is never over another chip's."""
    names = file_names(target)
    most_specific = folder / names[0]
    for_device = folder / names[-2]
    is_usual = target.options == target.backend.usual_options(target.device) and not for_device.exists()
    if target.options and (existing := find(target, [folder])):
        return existing
    return for_device if is_usual else most_specific


def updated(old: RuleBook, new: RuleBook) -> RuleBook:
    """All of the new book's subjects, and the old one's others."""
    basis = old.basis if new.basis in old.basis else f"{old.basis}; {', '.join(sorted(new.rules))}: {new.basis}"
    return replace(old, basis=basis, rules=old.rules | new.rules)


def heading(path: Path) -> Heading:
    """Much quicker than `read`, which a run that finds all in the cache need not call."""
    with _blaming(path):
        return _decode_heading(path.read_text(encoding="utf-8-sig"))


def read(path: Path) -> RuleBook:
    with _blaming(path):
        book = _decode(path.read_text(encoding="utf-8-sig"))
    if book.format > RULES_FORMAT:
        raise BadInput(f"{path}: rule format {book.format} needs a newer onnxfit")
    if book.differs_from is None:
        return book
    if f"rules/{book.differs_from}" not in FILES:
        raise BadInput(f"{path}: not a rule file: onnxfit has no rules called {one_line(book.differs_from)}")
    usual = read(SHIPPED / book.differs_from)
    differences = {subject: list(map(_refusal_as_unknown, rules)) for subject, rules in book.rules.items()}
    rules = {subject: differences.get(subject, []) + usual_rules for subject, usual_rules in usual.rules.items()}
    return replace(book, source="sampled", rules=differences | rules, differs_from=None)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: not a rule file: {one_line(error)}") from None


def _refusal_as_unknown(rule: Rule) -> Rule:
    """Make a sampled refusal unknown, since it covers nodes that were not probed. Blocked weights all were."""
    is_about_blocks = any("blocks" in value for value in rule.when.get(BLOCKS, ()))
    if rule.outcome == "takes" or is_about_blocks:
        return rule
    return replace(rule, outcome="unknown", reason="In a sample of probes, this chip did not take a node like this.")


@functools.lru_cache(maxsize=16)
def _decode_heading(text: str) -> Heading:
    return msgspec.json.decode(text, type=Heading)


@functools.lru_cache(maxsize=16)
def _decode(text: str) -> RuleBook:
    msgspec.json.decode(text, type=RuleBook)  # A migration may then count on the shape of the file.
    return msgspec.convert(migrations.rules(msgspec.json.decode(text)), RuleBook)


def dumps(book: RuleBook) -> str:
    """JSON with one rule on each line, so that it can be read and diffed."""
    head = msgspec.to_builtins(book)
    subjects = []
    for subject, rules in sorted(head.pop("rules").items()):
        lines = ",\n".join("      " + json.dumps({k: v for k, v in rule.items() if v}) for rule in rules)
        subjects.append(f"    {json.dumps(subject)}: [\n{lines}\n    ]")
    fields = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in head.items() if value is not None]
    return "{\n" + ",\n".join([*fields, '  "rules": {\n' + ",\n".join(subjects) + "\n  }"]) + "\n}\n"


def conditions(rule: Rule) -> list[str]:
    terms = [f"{name} is {' or '.join(values)}" for name, values in rule.when.items()]
    return terms + [f"{name} is not {' or '.join(values)}" for name, values in rule.unless.items()]
