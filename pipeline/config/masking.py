"""The credentials in settings: by key and value, or as words of a command line."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from onnxfit.conf.schema import Config

from .. import credentials
from ..credentials import MASK, Credential

DEFAULTS = Config()


def masked(key: str, value: Any) -> Any:
    """The value with its credentials masked. For a whole config document, the key is empty."""
    if isinstance(value, dict):
        return {name: masked(_joined(key, name), item) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(key, item) for item in value]
    held = _credentials(key, value)
    return credentials.mask(str(value), held) if held else value


def secrets_in(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(_joined(key, name), item)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(key, item)
    else:
        for credential in _credentials(key, value):
            yield from credential.secrets


def secrets_of(config: Config) -> set[str]:
    return set(secrets_in("", asdict(config)))


def secrets_in_words(words: Sequence[str]) -> set[str]:
    """The words need not parse: each is taken for `key=value`, for a URL, and for the value of a flag before it."""
    secrets: set[str] = set()
    for before, word in zip(["", *words], words, strict=False):
        key, _, value = word.partition("=")
        secrets.update(secrets_in(key.lstrip("+~-"), value))
        secrets.update(secret for credential in credentials.in_address(word) for secret in credential.secrets)
        if before.startswith("--") and "=" not in before and credentials.is_secret(before, word):
            secrets.add(word)
    return secrets


def was_masked(key: str, value: Any) -> bool:
    """Whether it is a value that onnxfit wrote, with a mask in place of a credential."""
    return MASK in str(value) and masked(key, value) == value


def _credentials(key: str, value: object) -> list[Credential]:
    if key.startswith("ep.options") or not _is_in_schema(key):
        return credentials.in_option(key, str(value))
    return credentials.in_address(str(value))


def _is_in_schema(key: str) -> bool:
    """Such a key is no secret, whatever it is called. A model may well have a dimension `shapes.token`."""
    section: object = DEFAULTS
    for name in key.split("."):
        if not is_dataclass(section):
            return True
        if name not in vars(section):
            return False
        section = getattr(section, name)
    return True


def _joined(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)
