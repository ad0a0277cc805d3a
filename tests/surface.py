"""Everything that a program can be written against, one line for each. `python tests/surface.py` prints it."""

import dataclasses
import enum
import inspect
import json
import typing

import yaml
from command import console

import onnxfit
from onnxfit.cli import parser


def surface():
    return sorted({*_python(), *_flags(), *_keys()})


def _python():
    for name in onnxfit.__all__:
        yield from _describe(name, getattr(onnxfit, name))


def _describe(name, thing):
    yield f"python {name}"
    if inspect.isfunction(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            how = f"at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
            yield (line := f"python {name}({each.name}) {how}")
            yield from [] if each.default is each.empty else [f"{line} = {each.default!r}"]
    elif inspect.isclass(thing):
        yield from (
            f"python {name} is a {base.__name__}" for base in thing.__mro__[1:-1] if issubclass(thing, Exception)
        )
        if issubclass(thing, enum.Enum):
            yield from (f"python {name}.{member.name} = {member.value!r}" for member in thing)
        for member, value in vars(thing).items():
            if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                yield from _describe(f"{name}.{member}", value)
        for field, kind in typing.get_type_hints(thing).items() if dataclasses.is_dataclass(thing) else ():
            yield f"python {name}.{field}"
            for record in _records(kind):
                yield from _describe(f"{name}.{field}", record)


def _records(kind):
    return [kind] if dataclasses.is_dataclass(kind) else [r for part in typing.get_args(kind) for r in _records(part)]


def _flags():
    root, commands = parser.root()
    for name, command in commands.items():
        parser.add_arguments(name, command)
    for name, command in {"onnxfit": root, **commands}.items():
        for action in command._actions:
            for word in action.option_strings or [""]:
                yield f"command {name} {word}".strip()
                yield from (f"command {name} {word or action.metavar} {choice}" for choice in action.choices or ())


def _keys():
    def leaves(tree, prefix=""):
        for key, value in tree.items():
            is_section = value and isinstance(value, dict)
            yield from leaves(value, f"{prefix}{key}.") if is_section else [f"key {prefix}{key} = {json.dumps(value)}"]

    yield from leaves(yaml.safe_load(console("build", "--cfg", "job").stdout))
    for group, key in (("ep", "name"), ("optim", "preset")):
        points = yaml.safe_load_all(console("build", "--multirun", f"{group}=glob(*)", "--cfg", "job").stdout)
        yield from (f"choice {group}={point[group][key]}" for point in points)


if __name__ == "__main__":
    print(*surface(), sep="\n")
