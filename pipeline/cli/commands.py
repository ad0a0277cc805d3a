"""From parsed arguments to a flow and its jobs."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from onnxfit.stages.errors import BadInput

from ..config import compose, fields, inputs, jobs, lock, masking
from ..credentials import mask_urls
from ..flows.analyze import analyze
from ..flows.build import build
from ..flows.levels import levels
from ..flows.optimize import optimize
from ..flows.partition import PartitionFlow
from ..flows.rebuild import rebuild
from ..flows.run import JobFlow
from ..flows.verify import verify
from . import parser
from .batch import run_jobs


def dispatch(arguments: Namespace) -> int:
    command = arguments.command
    if arguments.list_capabilities or arguments.list_rewrites:
        from .listings import list_capabilities, list_rewrites

        listing = list_capabilities if arguments.list_capabilities else list_rewrites
        return listing(arguments.json)

    composer = _composer(arguments)
    settings = parser.settings(arguments, composer)
    words = arguments.words
    out = arguments.output
    if command == "rebuild":
        if not 1 <= len(words) <= 2:
            raise BadInput("rebuild takes a lock file and, if the model has moved, the model")
        path = Path(words[0])
        locked = lock.read(path)
        settings = [*compose.from_document(locked.config, path), *settings]
    points = composer.points(settings, arguments.multirun)
    if arguments.cfg:
        configs = [member.config for point in points for member in point.members or [point]]
        documents = [masking.masked("", fields.document(config)) for config in configs]
        print(yaml.safe_dump_all(documents, sort_keys=False), end="")
        return 0

    flow: JobFlow
    match command:
        case "cache":
            from .cache import cache

            return cache(arguments, points[0].config)
        case "rules":
            from .rules import rules

            return rules(arguments, points[0])
        case "rebuild":
            model = words[1] if len(words) > 1 else lock.find_model(locked, path)
            out = out or path.with_name(path.name.removesuffix(".json").removesuffix(".lock"))
            planned = jobs.plan([model], [replace(points[0], overrides=())], out)
            flow = partial(rebuild, locked=locked, path=path)
            return run_jobs(arguments, flow, planned, inputs.find(points, planned, [path]))
        case "verify":
            if not 1 <= len(words) <= 2:
                raise BadInput("verify takes one model, or two: the original and the other")
            planned = jobs.plan(words[:1], points)
            flow = partial(verify, other=mask_urls(words[1]) if words[1:] else None)
        case "partition":
            has_ep = points[0].config.ep.name != "auto" or any(s.key.startswith(("ep", "device")) for s in settings)
            planned = jobs.plan(words, points, out)
            if len(planned) > 1 and (arguments.validate or arguments.extract):
                raise BadInput("--validate and --extract work on one model")
            flow = PartitionFlow(out, len(planned) > 1, arguments.validate, arguments.extract, has_ep)
        case "optimize" | "build":
            planned = jobs.plan(words, points, out, writes=True, is_sweep=arguments.multirun)
            flow = build if command == "build" else optimize
        case _:
            planned = jobs.plan(words, points)
            flow = analyze if command == "analyze" else levels
    return run_jobs(arguments, flow, planned, inputs.find(points, planned, [arguments.validate]))


def _composer(arguments: Namespace) -> compose.Composer:
    """The composer for the config file, given by `-c` or by Hydra's --config-path and --config-name."""
    folder, name = arguments.config_path, arguments.config_name
    if arguments.config and name:
        raise BadInput("-c and --config-name each name the config file; give only one")
    folders = [each for each in (folder, arguments.config_dir) if each]
    if name or (folder and not arguments.config):
        file = name if name and name.lower().endswith((".yaml", ".yml", ".json")) else f"{name or 'config'}.yaml"
        places = [each / file for each in folders or [Path()]]
        arguments.config = next((each for each in places if each.exists()), places[0])
    return compose.Composer(arguments.config, folders)
