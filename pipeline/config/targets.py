"""Which providers and devices a config means, and the rules for each."""

from dataclasses import replace
from pathlib import Path

from onnxfit.conf import providers
from onnxfit.conf.chips import CHIPS, LISTED
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Rules
from onnxfit.stages.errors import BadInput, OnnxfitError
from onnxfit.stages.model.records import File
from onnxfit.stages.providers import books
from onnxfit.stages.providers.records import Installation, Target

from ..execution.executors import Executor
from .sources import small_file

CPU = Target("cpu", "cpu")


def choose(config: Config, executor: Executor) -> list[Target]:
    name, device = config.ep.name, None if config.device == "auto" else config.device
    name = providers.TABLE[0].name if name == "auto" and config.ep.chip else name
    entries = [entry for entry in providers.TABLE if name in (entry.name, "auto", "all")]
    targets = [
        _with_options(Target(entry.name, each), config)
        for entry in entries
        for each in (entry.devices if device else entry.devices[:1])
        if device in (None, "all", each)
    ]
    if not targets:
        raise BadInput(f"{name} has no {device}; it runs on {' and '.join(entries[0].devices)}")
    if name != "auto":
        return targets
    for target in targets:
        if is_installed(target, config, executor):
            return [each for each in targets if each.provider == target.provider]
    raise OnnxfitError(
        f"no installed provider has a {device}; name one, such as ep={targets[0].provider}, to use its rules"
    )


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
    if not can_ask(target, config, executor):
        raise target.unavailable("is not installed")
    return Installation(target, config.ep.python)


def is_installed(target: Target, config: Config, executor: Executor) -> bool:
    return executor.has(Installation(target, config.ep.python))


def can_ask(target: Target, config: Config, executor: Executor) -> bool:
    """It is installed, or else the shared cache may have its answers."""
    return bool(executor.versions(Installation(target, config.ep.python)))


def limiting_rules(config: Config) -> tuple[File, ...]:
    """The rule files that a rewrite may ask: the named provider's for its chip or its usual one, and then QNN's."""
    folder = Path(config.analyze.rules) if config.analyze.rules else None
    entries = [each for each in providers.TABLE if each.name == config.ep.name] + [providers.TABLE[0]]
    usual = [
        Target(e.name, str(config.device if config.device in e.devices else e.devices[0]), dict(e.options))
        for e in entries
    ]
    paths = dict.fromkeys(books.in_use(each, folder) for each in (_with_options(usual[0], config), *usual))
    return tuple(small_file(path) for path in paths if path)


def naming(target: Target, config: Config) -> Config:
    """The config with no doubt left about which provider and device it means."""
    return replace(config, ep=replace(config.ep, name=target.provider), device=target.device)


def for_quantized(config: Config) -> Config:
    """With the options that keep all of a quantized model on the device, unless the user set them otherwise."""
    options = {**providers.PROVIDERS[config.ep.name].edge_options, **config.ep.options}
    return replace(config, ep=replace(config.ep, options=options))


def with_floats(config: Config) -> Config:
    """For fitting the float model, if the chip takes only what is quantized."""
    options = {name: value for name, value in config.ep.options.items() if name not in CHIPS[0].options}
    return replace(config, ep=replace(config.ep, chip=None, soc_model=None, htp_arch=None, options=options))


def _with_options(target: Target, config: Config) -> Target:
    keys = {name: str(value) for name in ("chip", *CHIPS[0].options) if (value := getattr(config.ep, name)) is not None}
    own = {name: str(value) for name, value in sorted(config.ep.options.items())}
    if not target.entry.options:
        if keys and config.ep.name == target.provider:
            raise BadInput(f"ep.{min(keys)} is an option of qnn, not of {target.provider}")
        return replace(target, settings=own)
    keys = {name: own.pop(name) for name in target.entry.options if name in own} | keys
    return replace(target, options=_chip_options(keys), settings=own)


def _chip_options(keys: dict[str, str]) -> dict[str, str]:
    """A number that we have no name for may be known to the provider."""
    for chip in CHIPS:
        if keys.items() <= {"chip": chip.name, **chip.options}.items():
            return chip.options
    if "chip" not in keys and keys.get("soc_model") not in (None, *(chip.options["soc_model"] for chip in CHIPS)):
        return CHIPS[0].options | keys
    raise BadInput(
        f"{' '.join(f'ep.{name}={value}' for name, value in keys.items())}: no such chip; the chips are {LISTED}"
    )
