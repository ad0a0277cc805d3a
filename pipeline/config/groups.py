"""Hydra's composition: a config's defaults list and the chosen groups, from the user's folders and then from ours."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import ConfigCompositionException, HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onnxfit import conf
from onnxfit.conf import backends
from onnxfit.stages.errors import BadInput

from . import documents, masking
from .documents import Tree
from .fields import FIELDS, GROUPS, OURS, nearest

# Hydra's own groups are for `hydra.main`, and composing them takes as long as all the rest.
UNUSED = ("output", "launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging", "env")
PRIMARY = "onnxfit_primary"
_one_at_a_time = threading.Lock()


class Groups:
    def __init__(self, document: Tree, folders: Sequence[Path]) -> None:
        for folder in (folder for folder in folders if not folder.is_dir()):
            raise BadInput(f"{folder}: no such config folder")
        self._folders = [each.absolute() for each in (*folders, Path(conf.__file__).parent)]
        self.files: set[Path] = set()
        """The user's files that the compositions so far include, and the other choices of their groups."""
        self._values = dict(documents.leaves(document))
        self._composed: dict[str, Tree] = {}
        listed = self._values.pop("defaults", None) or []
        if not isinstance(listed, list):
            raise BadInput("defaults: it must be a list")
        self._defaults = [each for each in listed if not _group_of(each).startswith("hydra/")]
        self._named = {group: self._values.pop(group) for group in GROUPS if group in self._values}

    def choices(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self._folders for path in (folder / group).glob("*.yaml")})

    def is_chosen_by(self, key: str, value: object) -> bool:
        """A user's group may have the name of one of our keys, as `model` often does."""
        if key in GROUPS or "." in key:
            return key in GROUPS
        return str(value) in self.choices(key) if key in OURS else bool(self.choices(key))

    def compose(self, chosen: Mapping[str, object]) -> Tree:
        """Hydra takes 30 ms, so sweep points with the same choices share it."""
        if (key := str(chosen)) not in self._composed:
            try:
                with _own_hydra(), hydra.initialize_config_dir(str(self._folders[0]), version_base=None):
                    self._composed[key] = self._composition(chosen)
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, RecursionError) as error:
                cause = documents.describe(error).partition("Config search path")[0].strip()
                raise BadInput(f"the config does not compose: {cause}") from None
        return self._composed[key]

    def _composition(self, chosen: Mapping[str, object]) -> Tree:
        """Each group that the user's defaults list lacks is added to it: ours before it, and theirs after."""
        words = [f"{group}={self._choice(group, choice)}" for group, choice in chosen.items()]
        others = ",".join(repr(folder.as_posix()) for folder in self._folders[1:])
        words.append(f"hydra.searchpath=[{others}]")
        usual = {group: FIELDS[f"{group}.{key}"].default for group, key in GROUPS.items()} | self._named
        added = {group: self._choice(group, usual[group]) if group in usual else None for group in {**usual, **chosen}}
        beaten = {f"{group}.{GROUPS.get(group)}" for group in chosen}
        body = documents.nested({key: value for key, value in self._values.items() if key not in beaten})
        listed = self._defaults if "_self_" in self._defaults else [*self._defaults, "_self_"]
        overriding = [each for each in listed if str(next(iter(each), "")).startswith("override ")]
        unused = [{f"override hydra/{group}": None} for group in UNUSED]
        while True:
            ours, theirs = ([{g: added[g]} for g in added if (g in GROUPS) == side] for side in (True, False))
            defaults = [*ours, *(each for each in listed if each not in overriding), *theirs, *overriding, *unused]
            ConfigStore.instance().store(PRIMARY, {**body, "defaults": defaults})
            try:
                composed = hydra.compose(PRIMARY, words, return_hydra_config=True)
                self.files.update(self._included_files(words))
                return _tree(composed)
            except ConfigCompositionException as error:
                if not (twice := [group for group in added if _is_listed_twice(group, str(error))]):
                    raise
                del added[twice[0]]

    def _included_files(self, words: list[str]) -> Iterator[Path]:
        users_folders = self._folders[:-1]
        if not users_folders:
            return
        defaults = GlobalHydra.instance().config_loader().compute_defaults_list(PRIMARY, words, RunMode.RUN).defaults
        for name in (entry.config_path for entry in defaults if entry.config_path):
            group = name.rpartition("/")[0]
            for folder in users_folders:
                yield folder / f"{name.removesuffix('.yaml')}.yaml"
                if group:
                    yield from (folder / group).glob("*.yaml")

    def _choice(self, group: str, choice: object) -> str:
        spellings = [str(choice), backends.canonical(str(choice)) if group == "ep" else str(choice).lower()]
        if known := next((spelling for spelling in spellings if spelling in self.choices(group)), None):
            return known
        raise BadInput(
            f"{group}={masking.masked(group, choice)}: no such choice; {nearest(spellings[1], self.choices(group))}"
        )


def _group_of(entry: object) -> str:
    return str(next(iter(entry), "") if isinstance(entry, dict) else entry).removeprefix("override ").lstrip("/")


def _is_listed_twice(group: str, message: str) -> bool:
    return message.startswith((f"{group} appears more than once", f"Multiple values for {group}."))


def _tree(composed: Any) -> Tree:
    tree: Any = OmegaConf.to_container(composed)
    return dict(tree)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """A process has one Hydra, and the program that calls our API may be using it."""
    with _one_at_a_time:
        theirs = copy.deepcopy(Singleton.get_state()) if GlobalHydra.instance().is_initialized() else None
        GlobalHydra.instance().clear()
        try:
            yield
        finally:
            if theirs:
                Singleton.set_state(theirs)
