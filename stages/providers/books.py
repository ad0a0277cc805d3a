"""Finding, reading and writing rule files."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from onnxfit.conf import migrations

from ..errors import BadInput, one_line
from .records import RULES_FORMAT, Rule, RuleBook, Target

SHIPPED = Path(__file__).with_name("rules")
FILES = ("rules/qnn-npu.json",)
"""The books that others may differ from."""


def file_names(target: Target) -> list[str]:
    """For its chip, for its device, and for all of a provider's devices."""
    chip = [f"{target.provider}-{target.device}-{'-'.join(target.options.values())}.json"] * bool(target.options)
    return [*chip, f"{target.provider}-{target.device}.json", f"{target.provider}.json"]


def find(target: Target, folders: Sequence[Path | None] = (SHIPPED,)) -> Path | None:
    """The target's rule file in the first folder that has one. Rules from one chip say nothing of another."""
    paths = (folder / name for folder in folders if folder for name in file_names(target))
    return next((p for p in paths if p.is_file() and (not target.options or read(p).options == target.options)), None)


def in_use(target: Target, folder: Path | None) -> Path | None:
    """Its own, or else the shipped one of a chip with the same architecture."""
    alike = replace(target, options=target.backend.chip_with_rules_for(target.chip).options) if target.chip else target
    return find(target, [folder, SHIPPED]) or find(alike)


def place_for(target: Target, folder: Path) -> Path:
    """Where a new book goes, which is never over another chip's."""
    own, plain = (folder / name for name in (file_names(target)[0], file_names(target)[-2]))
    is_usual = target.options == target.backend.usual_options and not plain.exists()
    return (find(target, [folder]) if target.options else None) or (plain if is_usual else own)


def updated(old: RuleBook, new: RuleBook) -> RuleBook:
    """All of the new book's subjects, and the old one's others."""
    basis = old.basis if new.basis in old.basis else f"{old.basis}; {', '.join(sorted(new.rules))}: {new.basis}"
    return replace(old, basis=basis, rules=old.rules | new.rules)


def read(path: Path) -> RuleBook:
    try:
        book = _decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: not a rule file: {one_line(error)}") from None
    if book.format > RULES_FORMAT:
        raise BadInput(f"{path}: rule format {book.format} needs a newer onnxfit")
    if book.differs_from is None:
        return book
    if f"rules/{book.differs_from}" not in FILES:
        raise BadInput(f"{path}: not a rule file: onnxfit has no rules called {one_line(book.differs_from)}")
    usual = read(SHIPPED / book.differs_from)
    rules = {subject: book.rules.get(subject, []) + own for subject, own in usual.rules.items()}
    return replace(book, rules=book.rules | rules, differs_from=None)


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
