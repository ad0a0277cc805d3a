"""`--list-capabilities` and `--list-rewrites`."""

from onnxfit.conf import rewrites
from onnxfit.conf.capabilities import PIPES, PRESETS, Capability, select

from ..report.console.text import Cell, Printer, table
from ..report.envelope import without_jobs

LISTED = (
    "name",
    "category",
    "default",
    "requires",
    "description",
    "conflicts",
    "exact",
    "portable",
    "machine_specific",
)


def list_capabilities(as_json: bool) -> int:
    everything = [(pipe, capability) for pipe, own in PIPES.items() for capability in own]
    if as_json:
        print(
            without_jobs(
                capabilities=[
                    {name: getattr(each, name) for name in LISTED} | {"pipe": pipe} for pipe, each in everything
                ]
            )
        )
        return 0
    rows: list[list[Cell]] = [
        [each.category, (each.name, "bold"), first_preset(each), remarks(each)] for _, each in everything
    ]
    say = Printer()
    say.show(table(["category", "--enable-…", "on in", "what it does"], sorted(rows, key=lambda row: str(row[0]))))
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
    rules = [(group.name, rule) for group in rewrites.groups() for rule in group.rules]
    if as_json:
        print(
            without_jobs(
                rewrites=[{"group": group, "name": rule.name, "description": rule.description} for group, rule in rules]
            )
        )
    else:
        Printer().show(
            table(
                ["group", "flag", "what it does"],
                [[group, (f"--enable-{rule.name}", "bold"), rule.description] for group, rule in rules],
            )
        )
    return 0
