"""Which providers and devices a config means, and the rules for each."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxfit.conf import backends
from onnxfit.conf.backends.backend import Backend
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Rules
from onnxfit.stages.errors import BadInput, OnnxfitError
from onnxfit.stages.model.records import File
from onnxfit.stages.providers import books
from onnxfit.stages.providers.records import Installation, Target

from ..execution.executors import Executor
from .sources import small_file

CPU = Target("cpu", "cpu")
CHIP_KEYS = ("chip", "soc_model", "htp_arch")
"""The keys under `ep` that choose a chip."""


def choose(config: Config, executor: Executor) -> list[Target]:
    name = config.ep.name
    device = None if config.device == "auto" else config.device
    if config.ep.chip and name in ("auto", backends.with_chip(config.ep.chip).name):
        name = backends.with_chip(config.ep.chip).name
        device = device or "npu"
    entries = [entry for entry in backends.BY_PREFERENCE if name in (entry.name, "auto", "all")]
    targets = [
        _with_options(Target(entry.name, each), config)
        for entry in entries
        for each in (entry.devices if device else entry.devices[:1])
        if device in (None, "all", each)
    ]
    if not targets:
        raise BadInput(f"{name} has no {device}; it runs on {' and '.join(entries[0].devices)}")
    if name == "auto":
        best = next((target.provider for target in targets if is_installed(target, config, executor)), None)
        if best is None:
            example = targets[0].provider
            raise OnnxfitError(
                f"no installed provider has a {device}; name one, such as ep={example}, to use its rules"
            )
        targets = [target for target in targets if target.provider == best]
    return [_on_this_machine(target, config, executor) for target in targets]


def _on_this_machine(target: Target, config: Config, executor: Executor) -> Target:
    """Unless the config names a chip, take the one that is here. If we do not know it, the target names none."""
    if not target.options or _chip_keys(target, config) or not is_installed(target, config, executor):
        return target
    here = executor.hardware(Installation(target, config.ep.python))
    if here is None:
        return target
    return replace(target, options=dict(target.backend.chip_named(here.chip).options) if here.chip else {})


def only(config: Config, executor: Executor) -> Target:
    target, *others = choose(config, executor)
    if others:
        raise BadInput("this command works for one provider and device; --multirun ep=a,b sweeps over several")
    return target


def explain_choice(config: Config, target: Target) -> list[str]:
    is_chosen = config.ep.name == "auto" and not config.ep.chip
    return [f"ep=auto chose {target}, the best provider that is installed."] if is_chosen else []


def rules_for(target: Target, config: Config) -> Rules:
    folder = Path(config.analyze.rules) if config.analyze.rules else None
    if folder and not folder.is_dir():
        raise BadInput(f"analyze.rules: {folder} is not a folder")
    book, cpu = (books.in_use(each, folder) for each in (target, CPU))
    assert cpu
    return Rules(target, small_file(book) if book else None, small_file(cpu))


def installation(target: Target, config: Config, executor: Executor) -> Installation:
    """For a task that calls the provider. One that is absent is a failure, never a verdict."""
    provider = Installation(target, config.ep.python)
    if not executor.versions(provider):
        raise target.unavailable("is not installed")
    if other := other_chip_here(target, config, executor):
        raise BadInput(
            f"this machine's NPU is {other}, and on a device {target.provider} compiles for no other chip; "
            "name that chip, or use an x86 machine"
        )
    here = executor.hardware(provider)
    is_the_target = here and (target.backend.simulates or here.chip == (target.chip and target.chip.name))
    return replace(provider, hardware=here if is_the_target else None)


def other_chip_here(target: Target, config: Config, executor: Executor) -> str | None:
    """The chip that the provider would use in place of the target's, whatever it was told."""
    here = executor.hardware(Installation(target, config.ep.python)) if target.backend.simulates else None
    if here is None or here.chip is None or target.backend.chip_named(here.chip).options == target.options:
        return None
    return here.chip


def is_installed(target: Target, config: Config, executor: Executor) -> bool:
    return executor.has(Installation(target, config.ep.python))


def can_ask(target: Target, config: Config, executor: Executor) -> bool:
    """It is installed and can compile for that chip, or else the shared cache may have its answers."""
    is_known = bool(executor.versions(Installation(target, config.ep.python)))
    return is_known and not other_chip_here(target, config, executor)


def can_compile(target: Target, config: Config, executor: Executor) -> bool:
    """It is installed, with a compiler for that chip."""
    if not (is_installed(target, config, executor) and can_ask(target, config, executor)):
        return False
    needed = target.backend.packaging.compiler_platform
    is_elsewhere = config.ep.python is not None or config.executor.address is not None
    return not installation(target, config, executor).is_virtual or is_elsewhere or needed in (None, sys.platform)


def own_rules(config: Config) -> File | None:
    """The rule file of the named provider, for its chip or else its usual one. With none named, the preferred one's."""
    backend = backends.BACKENDS.get(config.ep.name, backends.BY_PREFERENCE[0])
    usual = _usual_target(backend, config)
    return _rule_file(_with_options(usual, config), config) or _rule_file(usual, config)


def rules_with_rank_limits(config: Config) -> tuple[File, ...]:
    """Where to look for the highest rank of each operator. The preferred provider's serve one that has no limit."""
    preferred = _rule_file(_usual_target(backends.BY_PREFERENCE[0], config), config)
    return tuple(file for file in (own_rules(config), preferred) if file)


def _usual_target(backend: Backend, config: Config) -> Target:
    device = config.device if config.device in backend.devices else backend.devices[0]
    return Target(backend.name, str(device), backend.usual_options(str(device)))


def _rule_file(target: Target, config: Config) -> File | None:
    path = books.in_use(target, Path(config.analyze.rules) if config.analyze.rules else None)
    return small_file(path) if path else None


def naming(target: Target, config: Config) -> Config:
    """The config with no doubt left about which provider, device and chip it means."""
    named = replace(config, ep=replace(config.ep, name=target.provider), device=target.device)
    if target.chip and not _chip_keys(target, config) and target.options != _with_options(target, config).options:
        return replace(named, ep=replace(named.ep, chip=target.chip.name))
    return named


def for_quantized(config: Config) -> Config:
    """With the options that keep all of a quantized model on the device, unless the user set them otherwise."""
    return _with_default_options(config, backends.BACKENDS[config.ep.name].quantizing.edge_options)


def for_blocks(config: Config) -> Config:
    """With the options that make our blocks of 4-bit weights fast."""
    return _with_default_options(config, backends.BACKENDS[config.ep.name].quantizing.block_options)


def at_full_speed(config: Config) -> Config:
    """With the options that a context is compiled with, so that its lock has them."""
    return _with_default_options(config, backends.BACKENDS[config.ep.name].fast_options)


def _with_default_options(config: Config, defaults: Mapping[str, str]) -> Config:
    return replace(config, ep=replace(config.ep, options={**defaults, **config.ep.options}))


def with_floats(config: Config) -> Config:
    """For fitting the float model, if the chip takes only what is quantized: the usual chip stands in for it."""
    options = {name: value for name, value in config.ep.options.items() if name not in CHIP_KEYS}
    usual = backends.BACKENDS[config.ep.name].chips[0].name
    return replace(config, ep=replace(config.ep, chip=usual, soc_model=None, htp_arch=None, options=options))


def _with_options(target: Target, config: Config) -> Target:
    """Sort the user's options into those that choose the chip, and the others."""
    usual = target.backend.usual_options(target.device)
    settings = {name: str(value) for name, value in sorted(config.ep.options.items()) if name not in usual}
    keys = _chip_keys(target, config)
    is_one_of_several = config.ep.name in ("all", "auto") or config.device == "all"
    if keys and not _has_such_keys(target, keys):
        if not is_one_of_several:
            name, value = min(keys.items())
            raise BadInput(f"ep.{name}={value} names no chip of {target}")
        keys = {}
    return replace(target, options=_chip_options(target, keys) if usual else {}, settings=settings)


def _chip_keys(target: Target, config: Config) -> dict[str, str]:
    """What the config says of the chip, under `ep` and among the provider's options."""
    usual = target.backend.usual_options(target.device)
    options = {name: str(value) for name, value in config.ep.options.items() if name in usual}
    return options | {name: str(value) for name in CHIP_KEYS if (value := getattr(config.ep, name)) is not None}


def _has_such_keys(target: Target, keys: Mapping[str, str]) -> bool:
    """Whether the keys are about this device's chips, and not another's."""
    chips = target.backend.chips_of(target.device)
    return any(keys.get("chip", chip.name) == chip.name and keys.keys() <= {"chip", *chip.options} for chip in chips)


def _chip_options(target: Target, keys: dict[str, str]) -> dict[str, str]:
    """The options of the first chip that fits the keys. A model number that we do not know is left to the provider."""
    backend = target.backend
    for chip in backend.chips:
        if keys.items() <= {"chip": chip.name, **chip.options}.items():
            return dict(chip.options)
    usual = backend.usual_options(target.device)
    number = next(iter(usual))
    if "chip" not in keys and number in keys and all(chip.options[number] != keys[number] for chip in backend.chips):
        return usual | keys
    given = " ".join(f"ep.{name}={value}" for name, value in keys.items())
    raise BadInput(f"{given}: no such chip; the chips are {backend.chips_in_words}")
