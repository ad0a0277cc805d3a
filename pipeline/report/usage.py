"""The lines of Python that open a result, with the provider and the options that it was checked with."""

from collections.abc import Collection, Mapping

from onnxfit.stages.providers.records import Target

from .records import Report


def usage(target: Target, reports: Mapping[str, Report], installed: Collection[str]) -> str | None:
    """A session for each report, called by its name. None if nothing was written.

    A provider that cannot start leaves everything to the CPU without a word. So where nothing falls back, the lines
    forbid that, and elsewhere they check that the provider is in use.
    """
    paths = {name or "session": each.path for name, own in reports.items() if (each := own.context or own.output)}
    if not all(paths.values()):
        return None
    entry, name = target.entry, repr(target.entry.runtime_name)
    is_plugin = entry.plugin and entry.built_into not in installed
    options = target.provider_options if is_plugin else target.device_options | target.provider_options
    given = [f"{key!r}: plugin.{function}()" for key, function in entry.plugin_paths.items()]
    settings = "{" + ", ".join([*given, *(f"{k!r}: {v!r}" for k, v in options.items())]) + "}"
    lines = ["import onnxruntime as ort"]
    if is_plugin:
        lines += [
            f"import {entry.plugin} as plugin",
            f"ort.register_execution_provider_library({name}, plugin.get_library_path())",
            f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {name}]",
            *[f"devices = [each for each in devices if each.device.type.name == {target.hardware!r}][:1]"]
            * bool(target.hardware),
            "options = ort.SessionOptions()",
            f"options.add_provider_for_devices(devices, {settings})",
        ]
    else:
        lines += ["options = ort.SessionOptions()", f"providers = [({name}, {settings})]"]
    if any(own.context and own.context.shared for own in reports.values()):
        lines.append("options.add_session_config_entry('ep.share_ep_contexts', '1')")
    is_whole = all(each.lint.passed for own in reports.values() for each in own.analysis)
    if is_whole and not target.is_reference:
        lines.append("options.add_session_config_entry('session.disable_cpu_ep_fallback', '1')")
    rest = "options" if is_plugin else "options, providers"
    for session, path in paths.items():
        lines.append(f"{session} = ort.InferenceSession({path!r}, {rest}, enable_fallback=0)")
        if not is_whole:
            lines.append(f"assert {name} in {session}.get_providers()")
    return "\n".join(lines)
