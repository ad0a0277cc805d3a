"""The lines of Python that open a result, with the provider and the options that it was checked with."""

from collections.abc import Collection, Mapping

from onnxfit.stages.providers.records import Target

from ..config.jobs import SOLE_COMPONENT
from .records import ComponentReport

Buckets = Mapping[str, Mapping[str, int]]
"""The sizes of each by its name, from the smallest on."""


def usage(
    target: Target, components: Mapping[str, ComponentReport], installed: Collection[str], buckets: Buckets
) -> str | None:
    """Open a session for each component, in a variable of its name. None if nothing was written.

    A provider that cannot start leaves everything to the CPU without a word. So where nothing falls back, the lines
    forbid that, and elsewhere they check that the provider is in use.
    """
    if not all(map(_path_of, components.values())):
        return None
    is_plugin = bool(target.backend.packaging.plugin) and target.backend.packaging.built_into not in installed
    is_whole = all(analysis.lint.passed for each in components.values() for analysis in each.analysis)

    lines = ["import onnxruntime as ort", *(_plugin_setup(target) if is_plugin else _built_in_setup(target))]
    if any(each.context and each.context.shared for each in components.values()):
        lines.append("options.add_session_config_entry('ep.share_ep_contexts', '1')")
    if is_whole and not target.is_reference:
        lines.append("options.add_session_config_entry('session.disable_cpu_ep_fallback', '1')")
    arguments = "options" if is_plugin else "options, providers"
    if buckets:
        lines.append("sessions = {}")
    for name, component in components.items():
        session, path = _variable_for(name, buckets), _path_of(component)
        if not component.analysis:  # The other side of a cut.
            lines.append(f"{session} = ort.InferenceSession({path!r}, providers=['CPUExecutionProvider'])")
            continue
        lines.append(f"{session} = ort.InferenceSession({path!r}, {arguments}, enable_fallback=0)")
        if not is_whole:
            lines.append(f"assert {target.backend.runtime_name!r} in {session}.get_providers()")
    return "\n".join([*lines, *_choice_among(buckets)])


def _variable_for(name: str, buckets: Buckets) -> str:
    if name in buckets:
        return f"sessions[{', '.join(map(str, buckets[name].values()))}]"
    return "session" if name == SOLE_COMPONENT else name


def _choice_among(buckets: Buckets) -> list[str]:
    """A function that gives the smallest size that fits, to which the caller pads, and its session."""
    if not buckets:
        return []
    if len(next(iter(buckets.values()))) == 1:
        parameter, fits = "length", "size >= length"
    else:
        parameter, fits = "*lengths", "all(have >= need for have, need in zip(size, lengths))"
    return [
        f"def smallest_for({parameter}):  # Pad the inputs to the size that it returns.",
        f"    return [(size, session) for size, session in sessions.items() if {fits}][0]",
    ]


def _path_of(component: ComponentReport) -> str | None:
    written = component.context or component.output
    return written.path if written else None


def _plugin_setup(target: Target) -> list[str]:
    name = target.backend.runtime_name
    lines = [
        f"import {target.backend.packaging.plugin} as plugin",
        f"ort.register_execution_provider_library({name!r}, plugin.get_library_path())",
        f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {name!r}]",
    ]
    if target.device_type:
        lines.append(f"devices = [each for each in devices if each.device.type.name == {target.device_type!r}][:1]")
    options = _options_literal(target, target.provider_options)
    return [*lines, "options = ort.SessionOptions()", f"options.add_provider_for_devices(devices, {options})"]


def _built_in_setup(target: Target) -> list[str]:
    options = _options_literal(target, target.device_options | target.provider_options)
    return ["options = ort.SessionOptions()", f"providers = [({target.backend.runtime_name!r}, {options})]"]


def _options_literal(target: Target, options: Mapping[str, str]) -> str:
    items = [f"{key!r}: plugin.{function}()" for key, function in target.backend.packaging.plugin_paths.items()]
    items += [f"{key!r}: {value!r}" for key, value in options.items()]
    return "{" + ", ".join(items) + "}"
