"""The tokens with which a decoder starts and ends a text, as transformers saves them beside a model."""

import json

import msgspec

from ..errors import BadInput, one_line
from ..model.records import File
from ..workspace import Workspace
from .records import SpecialTokens


class Settings(msgspec.Struct):
    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    forced_bos_token_id: int | None = None
    forced_decoder_ids: list[tuple[int, int | None]] | None = None
    no_timestamps_token_id: int | None = None
    return_timestamps: bool | None = None


def special_tokens(workspace: Workspace, file: File | None, start: tuple[int, ...], vocabulary: int) -> SpecialTokens:
    """`start` has the user's own, if there are any."""
    settings = _read(file) if file else Settings()
    ends = [settings.eos_token_id] if isinstance(settings.eos_token_id, int) else settings.eos_token_id or []
    tokens = start or _start_of(settings)
    for token in (token for token in tokens if token is not None and not 0 <= token < vocabulary):
        raise BadInput(f"a text is to start with the token {token}, and the model knows only {vocabulary:,}")
    if tokens:
        return SpecialTokens(tuple(tokens), tuple(ends))
    note = "No generation_config.json names the start token, so it is 0; decoder.start_tokens changes that."
    return SpecialTokens((0,), tuple(ends), (note,))


def _read(file: File) -> Settings:
    try:
        return msgspec.convert(json.loads(file.path.read_text(encoding="utf-8-sig")), Settings)
    except ValueError as error:
        raise BadInput(f"{file.path}: not a model's settings as JSON in UTF-8: {one_line(error, 200)}") from None


def _start_of(settings: Settings) -> list[int | None]:
    first = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    if first is None:
        return []
    tokens = [first, *(token for _, token in sorted(settings.forced_decoder_ids or (), key=lambda each: each[0]))]
    if settings.forced_bos_token_id is not None and len(tokens) == 1:
        tokens.append(settings.forced_bos_token_id)
    if settings.no_timestamps_token_id not in (None, *tokens) and not settings.return_timestamps:
        tokens.append(settings.no_timestamps_token_id)
    return tokens
