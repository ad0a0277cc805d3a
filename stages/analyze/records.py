from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from onnxfit.cache.blobs import Blob

from ..model.records import File, Pins, Value
from ..providers.records import Target

Source = Literal["measured", "sampled", "documented", "probe", "compiled"]

USUAL_ENCODER = "encoder_model.onnx"
"""As optimum names it, beside the decoder."""


class SupportLevel(StrEnum):
    """Where and whether a node runs, from best to worst."""

    SUPPORTED = "SUPPORTED"
    """It runs on the provider, or ONNX Runtime removes it at load."""
    UNKNOWN = "UNKNOWN"
    PARTIAL = "PARTIAL"
    """It falls back to the CPU."""
    UNSUPPORTED = "UNSUPPORTED"
    """The model does not run at all, or its results are wrong."""

    @property
    def severity(self) -> int:
        return SupportLevel._member_names_.index(self.name)


class CauseKind(StrEnum):
    OPERATOR = "operator"
    """The provider refuses this form of node."""
    ERROR = "error"
    """No session opens."""
    UNKNOWN = "unknown"
    WRONG_RESULT = "wrong_result"
    HALF_PRECISION = "half_precision"
    DYNAMIC_INPUT = "dynamic_input"
    UNINFERRED_SHAPE = "uninferred_shape"
    DATA_DEPENDENT_SHAPE = "data_dependent_shape"

    @property
    def is_inner_shape(self) -> bool:
        """A shape inside the model is not fixed, though those of its inputs may be."""
        return self in (CauseKind.UNINFERRED_SHAPE, CauseKind.DATA_DEPENDENT_SHAPE)

    @property
    def is_shape(self) -> bool:
        return self.is_inner_shape or self == CauseKind.DYNAMIC_INPUT


CauseId = tuple[CauseKind, str]


def worst(levels: Iterable[SupportLevel]) -> SupportLevel:
    return max(levels, key=lambda level: level.severity, default=SupportLevel.SUPPORTED)


@dataclass(frozen=True)
class Rules:
    target: Target
    book: File | None
    """None where no rules were measured with the target's options."""
    cpu: File


@dataclass(frozen=True)
class Twins:
    """A layer that stands for `copies` more. `nodes` maps each node of the layer before to its counterpart here."""

    nodes: dict[str, str]
    copies: int


@dataclass(frozen=True)
class Resolved:
    """The graph as ONNX Runtime loads it. The user's nodes are identified by their index in `protos.nodes`."""

    graph: Blob
    origins: dict[str, tuple[int, ...]]
    """For each node of `graph`, the user's nodes that became it."""
    error: str | None = None
    """Why ONNX Runtime cannot open the model on the CPU. The shapes are then ONNX's own."""
    duplicate_names: tuple[int, ...] = ()
    """The user's nodes that repeat an earlier one's name."""
    misfused: dict[str, str] = field(default_factory=dict)
    """The nodes of `graph` that do not compute what they were made of, each with why."""
    breaks_at_load: bool = False
    """The error is the doing of ONNX Runtime's own optimizations."""
    twins: tuple[Twins, ...] = ()
    """Set if repeated layers are left out of `graph`. A node's origins then include its copies."""

    @property
    def copies(self) -> Counter[str]:
        """For each node, how many more it stands for."""
        return Counter({name: each.copies for each in self.twins for name in each.nodes.values()})


@dataclass(frozen=True)
class Found:
    kind: str
    form: str
    nodes: tuple[int, ...]
    reason: str | None = None
    """Why it is only a near miss."""


@dataclass(frozen=True)
class Patterns:
    names: tuple[str, ...]
    op_types: tuple[str, ...]
    modules: dict[int, str]
    found: tuple[Found, ...]


@dataclass(frozen=True)
class Suggestions:
    shapes: Pins = field(default_factory=dict)
    values: dict[str, Value | None] = field(default_factory=dict)
    """The inputs to make constants. None if the model gives no hint of a value."""
    is_decoder: bool = False
    """Its past grows, so that a fixed cache serves it better than pins."""
    has_run: bool = False
    """The model has run with these shapes. If not, only their names are of use."""
    needs_encoder: bool = False
    cut: tuple[str, ...] = ()
    """If a shape depends on the data: the tensors after which all can be fixed."""


@dataclass(frozen=True)
class Verdict:
    level: SupportLevel
    source: Source
    reason: str = ""


@dataclass(frozen=True)
class Obstruction:
    """One root cause, in terms of resolved nodes."""

    kind: CauseKind
    summary: str
    reason: str
    target: str
    nodes: tuple[str, ...]
    op_types: tuple[str, ...]
    cost: int
    level: SupportLevel = SupportLevel.PARTIAL
    """SUPPORTED for a mere risk, which changes no verdict."""
    symptom: str = ""
    """What a capability's `cures` would name."""
    value: float | None = None
    copies: int = 0
    """How many more nodes it has, in layers that were left out."""
    overrides: tuple[str, ...] = ()
    """The arguments that remove it, if no capability is needed."""

    @property
    def id(self) -> CauseId:
        """An identifier that is the same for this cause in every variant of a model."""
        return self.kind, self.summary

    @property
    def size(self) -> int:
        return len(self.nodes) + self.copies

    @property
    def is_risk(self) -> bool:
        return self.level == SupportLevel.SUPPORTED


@dataclass(frozen=True, order=True)
class Score:
    """The one meaning of "better", for autoconf, the loop and the ranking of a sweep. Less is better, field by field.

    It counts the nodes that a session would have, so merely fusing some that ONNX Runtime fuses anyway gains nothing.
    """

    errors: int = 0
    fallback: int = 0
    """The nodes that are not known to run correctly on the provider, including the errors."""
    partitions: int = 0
    risks: int = 0
    """The nodes that half precision may break on other inputs."""


@dataclass(frozen=True)
class Findings:
    source: Source
    basis: str
    verdicts: dict[str, Verdict]
    partitions: int
    obstructions: tuple[Obstruction, ...]
    questions: tuple[Blob, ...] = ()
    """The signatures to probe."""
    overruled: dict[str, SupportLevel] = field(default_factory=dict)
    """What the rules said, where the compiler said otherwise."""
    information: tuple["Information", ...] = ()
    notes: tuple[str, ...] = ()
    has_ranges: bool = False

    @property
    def score(self) -> Score:
        nodes = {level: sum(o.size for o in self.obstructions if o.level == level) for level in SupportLevel}
        risks = nodes.pop(SupportLevel.SUPPORTED)
        return Score(nodes[SupportLevel.UNSUPPORTED], sum(nodes.values()), self.partitions, risks)


@dataclass(frozen=True)
class Information:
    validator: str
    message: str


@dataclass(frozen=True)
class Advice:
    information: tuple[Information, ...]
    cures: dict[str, tuple[int, ...]]
    """The capabilities that autoconf suggests, each with the obstructions that it mostly removes."""


@dataclass(frozen=True)
class Lint:
    errors: int
    warnings: int
    unknown: int
    passed: bool


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    op_type: str
    level: SupportLevel
    source: Source
    reason: str
    module: str | None = None
    cause: int | None = None
    """Its place in `causes`."""


@dataclass(frozen=True)
class PatternVerdict:
    kind: str
    form: str
    nodes: tuple[str, ...]
    level: SupportLevel
    module: str | None = None


@dataclass(frozen=True)
class Fix:
    """What to change in the config."""

    shapes: dict[str, int | list[int | None] | None] = field(default_factory=dict)
    """None stands for a size that is the user's to choose."""
    values: dict[str, Value] = field(default_factory=dict)
    capabilities: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    """Any other arguments."""


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    level: SupportLevel
    current: str
    """The pattern as it stands."""
    target: str
    """What the provider would take in its place."""
    reason: str
    nodes: int
    partitions: int
    """How many fewer there would be without this cause."""
    examples: tuple[str, ...]
    fix: tuple[str, ...]
    """The arguments to add to the command. Empty if onnxfit knows of no fix."""
    value: float | None = None
    """For a cause of half precision, the value that was reached."""
    changes: Fix = field(default_factory=Fix)
    """The same fix, for a program to apply."""


@dataclass(frozen=True)
class Disagreement:
    name: str
    op_type: str
    rules: SupportLevel
    compiler: SupportLevel


@dataclass(frozen=True)
class Analysis:
    ep: str
    device: str
    source: Source
    basis: str
    partitions: int
    lint: Lint
    causes: tuple[Cause, ...]
    nodes: tuple[NodeVerdict, ...] = field(repr=False)
    patterns: tuple[PatternVerdict, ...] = field(repr=False)
    information: tuple[Information, ...] = field(repr=False)
    optimization_config: dict[str, bool] | None
    disagreements: tuple[Disagreement, ...] = ()
    notes: tuple[str, ...] = ()
    score: Score = field(default_factory=Score)
    chip: str | None = None
    measured: bool = True
    """False if it rests on a vendor's table alone."""

    @property
    def level(self) -> SupportLevel:
        return worst(cause.level for cause in self.causes)

    @property
    def fallback(self) -> int:
        """The nodes that are not known to run on the provider."""
        return self.lint.errors + self.lint.warnings + self.lint.unknown
