"""The grammar of the command line."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from onnxfit.conf.capabilities import REGISTRY
from onnxfit.stages.errors import BadInput
from onnxfit.stages.runtime import installed

from ..config.compose import Composer, Setting, is_override, setting
from ..config.fields import FIELDS, nearest
from .tables import ACTIONS, COMMANDS, FLAGS, MODELLED, OPTIONS, POSITIONALS

EXIT_STATUS = "exit status: 0 all is well, 1 a finding, 2 bad input, 3 onnxfit or a provider failed"
WORDS = "models (an .onnx, .onnxtxt or .textproto file, a folder, or hf://owner/repo/file) and Hydra overrides"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (-[\w-]+)", message):
            message = f"no such flag: {unknown[1]}; {nearest(unknown[1], self._option_string_actions)}"
        raise BadInput(f"{message} (see {self.prog} --help)")


class Sets(argparse.Action):
    """A flag that sets a config key. The order typed is kept, so that the last setting of a key wins."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: str | None = None
    ) -> None:
        key, value = self.const
        if key == "shapes":
            name, _, size = values.rpartition("=")
            if not (name and re.fullmatch(r"\d+|\[[\d, ]*\]", size)):
                raise BadInput(f"--shape {values}: write NAME=SIZE, or INPUT=[SIZE,SIZE]")
            sizes = [int(each) for each in re.findall(r"\d+", size)]
            key = f"shapes.{name}"
            value = sizes if size.startswith("[") else sizes[0]
        elif key == "values":
            name, _, text = values.rpartition("=")
            key = f"values.{name}"
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                raise BadInput(f"--value {values}: write INPUT=NUMBER, INPUT=true or INPUT=[NUMBER,NUMBER]") from None
        namespace.settings = [*namespace.settings, setting(key, values if value is None else value)]


def root() -> tuple[Parser, dict[str, Parser]]:
    about = "Find what an ONNX model leaves on the CPU, rewrite it to fit, and check that the outputs match."
    parser = Parser(prog="onnxfit", description=about, epilog=EXIT_STATUS, allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument("--completion", choices=("bash", "zsh", "tcsh"), help="print a script for shell completion")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands = {}
    for name, (summary, *examples) in COMMANDS.items():
        action = f"{{{','.join(ACTIONS[name])}}} " if name in ACTIONS else ""
        shown = "".join(f"  onnxfit {name} {example}\n" for example in examples)
        commands[name] = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            usage=f"onnxfit {name} {action}{POSITIONALS.get(name, 'MODEL...')} [key=value ...] [flags]",
            epilog=f"examples:\n{shown}\n{EXIT_STATUS}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    return parser, commands


def add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=command, settings=[])
    if command in ACTIONS:
        parser.add_argument("action", choices=ACTIONS[command], metavar="ACTION", help=", ".join(ACTIONS[command]))
    parser.add_argument("words", nargs="*", metavar="WORD", help=WORDS if command in MODELLED else "see the examples")
    for flag in (flag for flag in FLAGS if command in flag.commands.split()):
        shown = f"{flag.key}={str(flag.value).lower() if flag.value is not None else '…'}"
        doc = f"{flag.help or FIELDS[flag.key].metadata['doc']} ({shown})"
        takes: dict[str, Any] = {"metavar": flag.metavar} if flag.value is None else {"nargs": 0}
        parser.add_argument(flag.name, action=Sets, const=(flag.key, flag.value), help=doc, **takes)
    for names, commands, keywords, doc in OPTIONS:
        if command in commands.split():
            parser.add_argument(*names.split(), help=doc, **keywords)
        else:
            parser.set_defaults(**{names.rpartition("--")[2].replace("-", "_"): None})


def parse(argv: Sequence[str]) -> argparse.Namespace | None:
    """Parse the arguments. None if they asked only for help, the version or completion, which is printed."""
    parser, commands = root()
    if argv and argv[0] in commands:
        command = argv[0]
        add_arguments(command, commands[command])
        words = _with_overrides(argv[1:], has_capabilities=command in ("optimize", "build"))
        return commands[command].parse_intermixed_args(words)
    if argv and not argv[0].startswith("-"):
        raise BadInput(f"no such command: {argv[0]}; {nearest(argv[0], commands)}")
    arguments = parser.parse_args(argv)
    if arguments.version:
        print("onnxfit", installed.versions(["onnxfit"])["onnxfit"])
    elif arguments.completion:
        print(_completion(parser, commands, arguments.completion))
    else:
        parser.print_help()
    return None


def settings(arguments: argparse.Namespace, composer: Composer) -> list[Setting]:
    """The settings of the overrides and flags. The overrides are removed from `arguments.words`, leaving paths."""
    overrides = [word for word in arguments.words if is_override(word)]
    arguments.words = [*(arguments.model or ()), *(word for word in arguments.words if word not in overrides)]
    return [*map(composer.parse, overrides), *arguments.settings]


def _with_overrides(argv: Sequence[str], has_capabilities: bool) -> list[str]:
    words = list(argv)
    for place, word in enumerate(words):
        following = words[place + 1] if place + 1 < len(words) else "-"
        if word == "-m" and (is_override(following) or following.startswith("-")):
            words[place] = "--multirun"
        elif has_capabilities and (switch := re.fullmatch("--(en|dis)able-(.+)", word)):
            name = switch[2].lower().replace("_", "-")
            if name not in REGISTRY:
                known_flags = (f"--{switch[1]}able-{capability}" for capability in REGISTRY)
                raise BadInput(f"{word}: no such capability; {nearest(word, known_flags)}")
            words[place] = f"optim.{REGISTRY[name].key}={str(switch[1] == 'en').lower()}"
    return words


def _completion(parser: Parser, commands: dict[str, Parser], shell: str) -> str:
    import shtab

    for name, command in commands.items():
        add_arguments(name, command)
        for action in command._actions:
            if action.type is Path or action.dest in ("words", "model"):
                action.complete = shtab.FILE  # type: ignore[attr-defined]
        if name in ("optimize", "build"):
            for capability in REGISTRY.values():
                switches = (f"--enable-{capability.name}", f"--disable-{capability.name}")
                command.add_argument(*switches, action="store_true", help=capability.description)
    return shtab.complete(parser, shell)
