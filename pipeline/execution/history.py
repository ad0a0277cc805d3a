"""Why a task ran: how its key differs from the nearest one that its stage has run with lately."""

import re
from typing import Any

from onnxfit.cache.files import digest
from onnxfit.cache.index import Index

from .. import credentials
from .tasks import Stage

REMEMBERED = 24


def remember(index: Index, stage: Stage[..., Any], parts: dict[str, str]) -> None:
    key = f"history:{stage.name}"
    earlier = index.get(key) or ()
    index.set(key, [_without_credentials(parts), *earlier][:REMEMBERED])


def why(index: Index, stage: Stage[..., Any], parts: dict[str, str], rebuild: bool) -> str:
    if rebuild or not stage.cached:
        return "--rebuild ignores stored results" if rebuild else "it is never cached"
    if not (earlier := index.get(f"history:{stage.name}")):
        return "this cache has no result of this stage"
    parts = _without_credentials(parts)
    old = min(map(_without_credentials, earlier), key=lambda each: len(each.items() ^ parts.items()))
    names = [name for name in old | parts if old.get(name) != parts.get(name)]
    return "; ".join(_change(n, old.get(n), parts.get(n)) for n in names) or "its stored result was evicted or damaged"


def _without_credentials(parts: dict[str, str]) -> dict[str, str]:
    """Replace each part that holds a credential, as a provider's options may, by its digest."""
    return {name: digest([text.encode()]) if credentials.in_option("", text) else text for name, text in parts.items()}


def _change(name: str, old: str | None, new: str | None) -> str:
    if any(re.fullmatch("[0-9a-f]{64}", value or "") for value in (old, new)):
        return "onnxfit's code changed" if name == "code" else f"its input `{name}` changed"
    return f"{name} was {old or 'absent'} and is {new or 'absent'}"
