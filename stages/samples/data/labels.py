"""From labels as the data has them to the numbers of classes."""

import json
import math
from collections.abc import Sequence
from typing import Any

from ...errors import BadInput, one_line
from ...model.records import File
from .reading import Reading


def numbered(labels: Sequence[Sequence[float | str]], reading: Reading) -> tuple[tuple[tuple[float, ...], ...], int]:
    """Also returns how many classes the model must have for the numbers to hold, or 0 if they hold for any."""
    for label in (each for own in labels for each in own):
        if not isinstance(label, str) and not math.isfinite(label):
            raise BadInput(f"data.labels: one of them is {label}, which is neither a class nor a score")
    names = sorted(
        {*reading.class_names, *reading.settings.folders, *(e for own in labels for e in own if isinstance(e, str))}
    )
    known = _classes_in(reading.settings.model_config) if names else {}
    classes = 0
    if all(name.isdecimal() for name in names):
        numbers = {name: int(name) for name in names}
    elif all(name.casefold() in known for name in names):
        numbers = {name: known[name.casefold()] for name in names}
    else:
        numbers, classes = {name: number for number, name in enumerate(names)}, len(names)
        order = one_line(", ".join(names[:4]) + (", …" if names[4:] else ""), 80)
        reading.notes.append(f"Labels are numbered by name ({order}), and count if the model has {classes:,} classes.")
    return tuple(tuple(float(numbers[e] if isinstance(e, str) else e) for e in own) for own in labels), classes


def _classes_in(config: File | None) -> dict[str, int]:
    """From the id2label of the config.json beside a model."""
    if config is None:
        return {}
    try:
        names: Any = json.loads(config.path.read_text(encoding="utf-8-sig")).get("id2label") or {}
        return {str(name).casefold(): int(number) for number, name in names.items()}
    except (ValueError, AttributeError) as error:
        raise BadInput(f"{config.path}: not a config.json in UTF-8: {one_line(error)}") from None
