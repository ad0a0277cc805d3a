"""From a rule, as conf/rewrites defines it, to a pass."""

import functools
from collections.abc import Callable, Collection

import msgspec

from onnxfit.conf import rewrites
from onnxfit.conf.rewrites import Builder, Pattern, Rule

from ...errors import BadInput, one_line
from ...model.draft import Draft, need
from ...model.editor import Replacement
from ...model.records import File
from ...patterns import catalog
from ...patterns.match import Match
from ..passes import Pass, on_matches
from . import attention, layers, text

# Each builder, with the kind of pattern that it rewrites.
BUILDERS: dict[str, tuple[str, Callable[[Match, Draft], Replacement]]] = {
    "singlelayernorm": ("layer_norm", functools.partial(layers.single_norm, "LayerNormalization")),
    "singlermsnorm": ("rms_norm", functools.partial(layers.single_norm, "RMSNormalization")),
    "reshapegemm": ("matmul_add", layers.reshape_gemm),
    "conv2d2d": ("matmul_add", functools.partial(layers.conv, 2)),
    "conv2d3d": ("matmul_add", functools.partial(layers.conv, 3)),
    "conv2d4d": ("matmul_add", functools.partial(layers.conv, 4)),
    "lowdimrtr": ("reshape_transpose_reshape", layers.low_rank_shuffle),
    "expandedattention": ("attention", attention.expanded),
}
OPTIONAL = {"scale", "bias", "mask"}


def read(file: File) -> list[tuple[str, Pass]]:
    """Every rule of a user's file, in order. All are checked before any is applied."""
    try:
        groups = rewrites.parse(file.path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{file.path.name} is not a file of rewrite rules: {one_line(error)}") from None
    passes = []
    for rule in (rule for group in groups for rule in group.rules):
        try:
            passes.append((rule.name, to_pass(rule)))
        except BadInput as error:
            raise BadInput(f"{file.path.name}, rule {rule.name}: {error}") from None
    return passes


def to_pass(rule: Rule) -> Pass:
    source, target = rule.source, rule.target
    if isinstance(source, Pattern):
        _require_known("pattern", source.pattern, catalog.KINDS)
        for form in source.forms:
            _require_known(f"form of {source.pattern}", form, catalog.KINDS[source.pattern].forms)
    if isinstance(target, Builder):
        _require_known("builder", target.builder, BUILDERS)
        kind, builder = BUILDERS[target.builder]
        if not isinstance(source, Pattern) or source.pattern != kind:
            raise BadInput(f"the builder {target.builder} needs the pattern {kind} as its source")
        return on_matches(kind, source.forms, builder)

    graph = text.parse(target, "target")
    if isinstance(source, Pattern):
        offered = set(catalog.KINDS[source.pattern].names)

        def from_match(match: Match, op: Draft) -> Replacement:
            need(OPTIONAL.intersection(match.values) <= text.names(graph), "the target would drop a weight or a mask")
            numbers = {f"@{name}": number for name, number in match.numbers.items()}
            return text.build(graph, match.values | numbers, match.output, op)

        result = on_matches(source.pattern, source.forms, from_match)
    else:
        wanted = text.parse(source, "source")
        offered = text.names(wanted)
        result = text.on_source(wanted, functools.partial(text.build, graph))
    for name in sorted(text.names(graph)):
        _require_known("name in the source", name, sorted(offered))
    return result


def _require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise BadInput(f"{name} is no {what}; there are {', '.join(known)}")
