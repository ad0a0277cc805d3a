"""From parsed arguments to a recipe and its jobs."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import yaml

from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import BadInput

from ..config import compose, fields, jobs, lock
from ..flows.analyze import Analyze
from ..flows.build import Build
from ..flows.levels import levels
from ..flows.optimize import optimize
from ..flows.partition import Partition
from ..flows.rebuild import Rebuild
from ..flows.run import Recipe
from ..flows.verify import Verify
from . import parser
from .batch import run_jobs


def dispatch(arguments: Namespace) -> int:
    command = arguments.command
    if arguments.list_capabilities or arguments.list_rewrites:
        from .listings import list_capabilities, list_rewrites

        return (list_capabilities if arguments.list_capabilities else list_rewrites)(arguments.json)

    composer = compose.Composer(arguments.config, arguments.config_dir)
    settings = parser.settings(arguments, composer)
    words, out = arguments.words, arguments.output
    if command == "rebuild":
        if not 1 <= len(words) <= 2:
            raise BadInput("rebuild takes a lock file and, if the model has moved, the model")
        locked = lock.read(path := Path(words[0]))
        settings = [*compose.from_document(locked.config, path), *settings]
    points = composer.points(settings, arguments.multirun)
    if arguments.cfg:
        print(yaml.safe_dump_all([fields.document(point.config) for point in points], sort_keys=False), end="")
        return 0

    recipe: Recipe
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
            return run_jobs(
                arguments, Rebuild(locked, path), jobs.plan([model], [replace(points[0], overrides=())], out), [path]
            )
        case "verify":
            if len(words) != 2:
                raise BadInput("verify takes two models: the original and the other")
            return run_jobs(arguments, Verify(words[1]), jobs.plan(words[:1], points))
        case "partition":
            names_provider = (
                any(each.key.startswith(("ep", "device")) for each in settings) or points[0].config.ep.name != "auto"
            )
            planned = jobs.plan(words, points, out)
            if len(planned) > 1 and (arguments.validate or arguments.extract):
                raise BadInput("--validate and --extract work on one model")
            return run_jobs(
                arguments,
                Partition(out, len(planned) > 1, arguments.validate, arguments.extract, names_provider),
                planned,
            )
        case "optimize" | "build":
            planned = jobs.plan(words, points, out, writes=True, is_sweep=arguments.multirun)
            recipe = Build(with_blocks=bool(arguments.html) and len(planned) == 1) if command == "build" else optimize
        case _:
            planned = jobs.plan(words, points)
            saved = tuple(SupportLevel(level.upper()) for level in arguments.save_node or ())
            with_blocks = bool(arguments.html) and len(planned) == 1
            recipe = Analyze(saved, out.parent if out else Path(), with_blocks) if command == "analyze" else levels
    return run_jobs(arguments, recipe, planned)
