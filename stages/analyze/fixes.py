"""What the user can add to the command to remove a cause."""

import json
import re

from onnxfit.conf.capabilities import REGISTRY

from ..model.records import CUT_LENGTH, Value
from .records import USUAL_ENCODER, Advice, CauseKind, Findings, Fix, Obstruction, Suggestions

USUAL_CUT_LENGTH = 128


def fix_for(place: int, findings: Findings, suggestions: Suggestions, advice: Advice | None) -> Fix:
    """The fix for the obstruction at index `place` in the findings."""
    obstruction = findings.obstructions[place]
    if obstruction.is_risk and not findings.has_ranges:  # Autoconf has nothing to judge a repair by.
        capabilities = tuple(name for name, each in REGISTRY.items() if obstruction.symptom in each.cures)[:1]
    else:
        capabilities = tuple(name for name, eased in advice.cures.items() if place in eased) if advice else ()
    if suggestions.is_decoder:
        needs_a_fixed_cache = obstruction.kind.is_shape or {"GroupQueryAttention", "If"} & set(obstruction.op_types)
        overrides = for_a_decoder(suggestions) if needs_a_fixed_cache else ()
        return Fix(capabilities=capabilities, overrides=(*overrides, *obstruction.overrides))
    if obstruction.kind.is_shape and needs_a_cut(findings, suggestions):
        return Fix(overrides=for_a_cut(suggestions))
    return Fix(
        _shapes(obstruction, suggestions), _values(obstruction, suggestions), capabilities, obstruction.overrides
    )


def for_a_decoder(suggestions: Suggestions) -> tuple[str, ...]:
    if suggestions.needs_encoder:
        return f"decoder.encoder={USUAL_ENCODER}", "decoder.cache_length=128"
    return ("decoder.cache_length=512",)


def needs_a_cut(findings: Findings, suggestions: Suggestions) -> bool:
    return bool(suggestions.cut) and any(each.kind == CauseKind.DATA_DEPENDENT_SHAPE for each in findings.obstructions)


def for_a_cut(suggestions: Suggestions) -> tuple[str, ...]:
    names = (
        name if re.fullmatch(r"[A-Za-z/_][\w/.:-]*", name, re.ASCII) else json.dumps(name) for name in suggestions.cut
    )
    return f"cut.at=[{','.join(names)}]", f"+shapes.{CUT_LENGTH}={USUAL_CUT_LENGTH}"


def _shapes(obstruction: Obstruction, suggestions: Suggestions) -> dict[str, int | list[int | None] | None]:
    if obstruction.kind != CauseKind.DYNAMIC_INPUT:
        return {}
    if suggestions.has_run:
        return {name: [*size] if isinstance(size, list) else size for name, size in suggestions.shapes.items()}
    return {name: [None] * len(size) if isinstance(size, list) else None for name, size in suggestions.shapes.items()}


def _values(obstruction: Obstruction, suggestions: Suggestions) -> dict[str, Value]:
    if not (obstruction.kind.is_inner_shape or "If" in obstruction.op_types):
        return {}
    return {name: value for name, value in suggestions.values.items() if value is not None}


def arguments(fix: Fix) -> tuple[str, ...]:
    """The fix as words of a command line."""
    return (
        *(pin_argument("shapes", name, size) for name, size in fix.shapes.items()),
        *(pin_argument("values", name, value) for name, value in fix.values.items()),
        *(f"--enable-{name}" for name in fix.capabilities),
        *fix.overrides,
    )


def pin_argument(key: str, name: str, value: object) -> str:
    """The argument that pins one of "shapes" or "values". Hydra takes only plain names, so others need a flag."""
    text = json.dumps(value, separators=(",", ":")).replace("null", "SIZE" if key == "shapes" else "VALUE")
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return f"+{key}.{name}={text}"
    return f"--{key.removesuffix('s')}={name}={text}"
