"""Finding, reading and writing rule files."""

import functools
import json
from pathlib import Path

import msgspec

from ..errors import BadInput, one_line
from .records import RULES_FORMAT, Rule, RuleBook, Target

SHIPPED = Path(__file__).with_name("rules")


def file_name(target: Target) -> str:
    return f"{target.provider}-{target.device}.json"


def find(target: Target, folder: Path | None = None) -> Path | None:
    """The target's rule file: the user's own, or else ours. One file may serve all of a provider's devices."""
    folders = [folder, SHIPPED] if folder else [SHIPPED]
    paths = (place / name for place in folders for name in (file_name(target), f"{target.provider}.json"))
    return next((path for path in paths if path.is_file()), None)


def read(path: Path) -> RuleBook:
    try:
        book = _decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: not a rule file: {one_line(error)}") from None
    if book.format > RULES_FORMAT:
        raise BadInput(f"{path}: rule format {book.format} needs a newer onnxfit")
    return book


@functools.lru_cache(maxsize=16)
def _decode(text: str) -> RuleBook:
    return msgspec.json.decode(text, type=RuleBook)


def dumps(book: RuleBook) -> str:
    """JSON with one rule on each line, so that it can be read and diffed."""
    head = msgspec.to_builtins(book)
    subjects = []
    for subject, rules in sorted(head.pop("rules").items()):
        lines = ",\n".join("      " + json.dumps({k: v for k, v in rule.items() if v}) for rule in rules)
        subjects.append(f"    {json.dumps(subject)}: [\n{lines}\n    ]")
    fields = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    return "{\n" + ",\n".join([*fields, '  "rules": {\n' + ",\n".join(subjects) + "\n  }"]) + "\n}\n"


def conditions(rule: Rule) -> list[str]:
    terms = [f"{name} is {' or '.join(values)}" for name, values in rule.when.items()]
    return terms + [f"{name} is not {' or '.join(values)}" for name, values in rule.unless.items()]
