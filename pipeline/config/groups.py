"""Hydra's config groups: ours in conf/, and before them those of a folder of the user's."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from onnxfit import conf
from onnxfit.conf import providers
from onnxfit.stages.errors import BadInput, one_line

from .fields import FIELDS, GROUPS, nearest

# Hydra's own groups are for `hydra.main`, and composing them takes as long as all the rest.
UNUSED = ("output", "launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging", "env")
_one_at_a_time = threading.Lock()


class Groups:
    def __init__(self, folder: Path | None) -> None:
        if folder and not folder.is_dir():
            raise BadInput(f"{folder}: no such config folder")
        self._folders = [each.absolute() for each in (folder, Path(conf.__file__).parent) if each]
        self._composed: dict[tuple[str, ...], Any] = {}

    def choices(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self._folders for path in (folder / group).glob("*.yaml")})

    def compose(self, chosen: Mapping[str, object]) -> Any:
        """What their files say, as a tree. Hydra takes 30 ms, so sweep points with the same choices share it."""
        usual = {group: FIELDS[f"{group}.{key}"].default for group, key in GROUPS.items()}
        overrides = tuple(f"+{group}={self._choice(group, choice)}" for group, choice in {**usual, **chosen}.items())
        if overrides not in self._composed:
            words = [*overrides, *(f"~hydra/{each}" for each in UNUSED)]
            words += [f"hydra.searchpath=[pkg://{conf.__name__}]"] * (len(self._folders) > 1)
            try:
                with _own_hydra(), hydra.initialize_config_dir(str(self._folders[0]), version_base=None):
                    self._composed[overrides] = OmegaConf.to_container(hydra.compose(None, words))
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
                raise BadInput(f"the config groups do not compose: {one_line(error)}") from None
        return self._composed[overrides]

    def _choice(self, group: str, choice: object) -> str:
        spellings = [str(choice), providers.canonical(str(choice)) if group == "ep" else str(choice).lower()]
        if found := next((spelling for spelling in spellings if spelling in self.choices(group)), None):
            return found
        raise BadInput(f"{group}={choice}: no such choice; {nearest(spellings[1], self.choices(group))}")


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
