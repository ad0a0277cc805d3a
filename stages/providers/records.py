from dataclasses import dataclass, field, replace
from typing import Literal

from onnxfit.conf.backends import BACKENDS
from onnxfit.conf.backends.backend import Backend, Chip
from onnxfit.conf.migrations import ANY_VALUE

from ..errors import BadInput, OnnxfitError

Outcome = Literal["takes", "refuses", "fails", "miscomputes", "unknown"]
""""refuses" leaves the node to the CPU; "fails" claims it and then cannot compile it, so no session opens;
"miscomputes" compiles it, and then does not give what the CPU gives."""
COMPILED = ("takes", "miscomputes")
OnOverflow = Literal["saturates", "infinity", "nan"]
"""What becomes of a result that is too large for half precision."""
Features = dict[str, str]
RULES_FORMAT = 2
BLOCKS = "scales along"
"""The feature whose value has the word "blocks" where a weight is quantized in blocks."""


@dataclass(frozen=True)
class Target:
    provider: str
    device: str
    options: dict[str, str] = field(default_factory=dict)
    """Those that name the chip, and so its rules."""
    settings: dict[str, str] = field(default_factory=dict)
    """The user's other provider options."""

    @property
    def takes_edges(self) -> bool:
        """Whether it was told to take the Q and DQ at a model's inputs and outputs."""
        needed = self.backend.quantizing.edge_options
        return bool(needed) and needed.items() <= self.settings.items()

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.provider]

    @property
    def provider_options(self) -> dict[str, str]:
        """All that a session gives the provider, but for the paths of its libraries and the choice of a device."""
        return dict(self.settings) if self.has_virtual_device else {**self.options, **self.settings}

    @property
    def has_virtual_device(self) -> bool:
        """Whether the plug-in can compile for it where it is absent. Its chip is then chosen with the device."""
        return self.backend.has_virtual_devices and bool(self.backend.chips_of(self.device))

    @property
    def required_options(self) -> dict[str, str]:
        """Those without which it is not as it was analyzed."""
        for_speed = {*self.backend.fast_options, *self.backend.quantizing.block_options}
        return {name: value for name, value in self.provider_options.items() if name not in for_speed}

    @property
    def at_full_speed(self) -> "Target":
        """As an application should open it. These options move no node, so analysis does without them."""
        return replace(self, settings=dict(sorted({**self.backend.fast_options, **self.settings}.items())))

    @property
    def device_options(self) -> dict[str, str]:
        """How a provider that is built in is told the device. A plug-in is handed the device itself."""
        return {**self.backend.device_options.get(self.device, {})}

    @property
    def device_type(self) -> str | None:
        """ONNX Runtime's name for the kind of device. A simulator may pass for any."""
        return None if self.backend.simulates else self.device.upper()

    @property
    def chip(self) -> Chip | None:
        return next((chip for chip in self.backend.chips_of(self.device) if chip.options == self.options), None)

    @property
    def takes_floats(self) -> bool:
        return not self.chip or self.chip.takes_floats

    @property
    def overflow(self) -> OnOverflow:
        if self.chip and self.chip.overflows_to_nan:
            return "nan"
        return "saturates" if self.backend.arithmetic.saturates else "infinity"

    def unavailable(self, why: str) -> OnnxfitError:
        if self.options and not self.chip:
            name, value = next(iter(self.options.items()))
            return BadInput(f"ep.{name}={value}: no such chip; the chips are {self.backend.chips_in_words}")
        packaging = self.backend.packaging
        origin = packaging.origin or f"`pip install {packaging.packages[0]}`"
        where = "here or in the environment" if packaging.plugin else "in an environment of its own,"
        if self.has_virtual_device:
            where = "on Windows: here, or in the environment under Wine"
        return OnnxfitError(f"{self} {why}. It needs {origin}, {where} whose Python the key ep.python names.")

    @property
    def is_half_precision(self) -> bool:
        return self.device in self.backend.arithmetic.half_precision

    @property
    def is_reference(self) -> bool:
        """Whether its results are those that all others are compared with."""
        return self.provider == "cpu"

    def __str__(self) -> str:
        return f"{self.provider}/{self.device}"


@dataclass(frozen=True)
class Hardware:
    """A device that is really there, as its provider lists it."""

    device: str
    chip: str | None
    """None if it is none that we know."""
    name: str
    driver: str


@dataclass(frozen=True)
class Installation:
    """A target for a stage to call. A key has the versions of its packages in place of the path."""

    target: Target
    python: str | None = None
    """The Python that has the provider, if this one does not."""
    hardware: Hardware | None = None
    """The target's device, if it is there."""

    @property
    def is_simulator(self) -> bool:
        return self.hardware is None and self.target.backend.simulates

    @property
    def is_virtual(self) -> bool:
        """It compiles, and cannot run."""
        return self.hardware is None and self.target.has_virtual_device


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    reason: str = ""


@dataclass(frozen=True)
class Placement:
    """Where a provider put the nodes of a model, by name, with its reasons if it gives any."""

    partitions: int
    taken: list[str]
    left: list[str]
    reasons: dict[str, str]
    error: str | None
    wrong: str | None = None
    """How its results differ from the CPU's, if it was run and they do."""


@dataclass(frozen=True)
class Opening:
    """How long a session took to open, or why it did not."""

    seconds: float | None
    error: str | None = None


@dataclass(frozen=True)
class Observation:
    features: Features
    answer: Answer


@dataclass(frozen=True)
class Rule:
    outcome: Outcome
    when: dict[str, list[str]] = field(default_factory=dict)
    """Each of these features has one of the listed values. A feature that a node lacks is "none"."""
    unless: dict[str, list[str]] = field(default_factory=dict)
    """None of these features has one of the listed values."""
    reason: str = ""

    def matches(self, features: Features) -> bool:
        def has(name: str, values: list[str]) -> bool:
            return features.get(name, "none") in values or values == [ANY_VALUE]

        return all(has(*each) for each in self.when.items()) and not any(has(*each) for each in self.unless.items())


@dataclass(frozen=True)
class RuleBook:
    format: int
    provider: str
    devices: list[str]
    source: Literal["measured", "sampled", "documented"]
    basis: str
    """The versions that were probed, or the table that was read."""
    rules: dict[str, list[Rule]]
    """By subject: an operator, or `pattern:KIND`. The first rule that matches decides."""
    options: dict[str, str] = field(default_factory=dict)
    probes: int = 0
    unlisted: Outcome = "unknown"
    """The outcome for a standard operator that has no entry."""
    differs_from: str | None = None
    """In the file of another chip than the usual one: these rules go before those of that shipped file."""

    @property
    def is_probed(self) -> bool:
        return self.source != "documented"

    def rule_for(self, subject: str, seen: Features) -> Rule | None:
        """The first rule that matches, unless it is a measured pass and the node has a feature that was never tried."""
        rule = next((rule for rule in self.rules.get(subject, ()) if rule.matches(seen)), None)
        if rule is None or rule.outcome != "takes" or not self.is_probed:
            return rule
        is_untried = rule.when and seen.keys() - rule.when  # A measured pass lists every feature that the grid had.
        return None if is_untried else rule

    def takes(self, subject: str, seen: Features) -> bool:
        rule = self.rule_for(subject, seen)
        return rule is not None and rule.outcome == "takes"

    def knows_quantized(self, subject: str) -> bool:
        """Whether a subject's rules mention quantized types. Most vendors' tables say nothing of QDQ groups."""
        listed = (value for rule in self.rules.get(subject, []) for values in rule.when.values() for value in values)
        return any(value.startswith("quantized ") for value in listed)
