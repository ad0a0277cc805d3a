"""`--list-capabilities` and `--list-rewrites`."""

from onnxfit.conf import rewrites
from onnxfit.conf.capabilities import PIPES, PRESETS, Capability, select

from ..report.console.text import Cell, Printer, table
from ..report.envelope import without_jobs

UNLISTED = ("alternative", "cures", "transformers")


def list_capabilities(as_json: bool) -> int:
    everything = [(pipe, capability) for pipe, capabilities in PIPES.items() for capability in capabilities]
    if as_json:
        listed = []
        for pipe, capability in everything:
            entry = {name: value for name, value in vars(capability).items() if name not in UNLISTED}
            listed.append(entry | {"pipe": pipe})
        print(without_jobs(capabilities=listed))
    else:
        in_order = sorted((each for _, each in everything), key=lambda each: each.category)
        rows: list[list[Cell]] = [[c.category, (c.name, "bold"), first_preset(c), remarks(c)] for c in in_order]
        Printer().show(table(["category", "--enable-…", "on in", "what it does"], rows))
    return 0


def first_preset(capability: Capability) -> str:
    return next((preset for preset in PRESETS if capability.name in select(preset, {})), "")


def remarks(capability: Capability) -> str:
    notes = {
        f"Requires {', '.join(capability.requires)}.": capability.requires,
        f"Conflicts with {', '.join(capability.conflicts)}.": capability.conflicts,
        "Lossy.": not capability.exact,
        "Specific to this machine.": capability.machine_specific,
    }
    return " ".join([capability.description, *(note for note, applies in notes.items() if applies)])


def list_rewrites(as_json: bool) -> int:
    rules = [(group.name, rule.name, rule.description) for group in rewrites.groups() for rule in group.rules]
    if as_json:
        print(without_jobs(rewrites=[dict(zip(("group", "name", "description"), each, strict=True)) for each in rules]))
    else:
        rows: list[list[Cell]] = [[group, (f"--enable-{name}", "bold"), what] for group, name, what in rules]
        Printer().show(table(["group", "flag", "what it does"], rows))
    return 0
