"""From texts, or pairs of them, to a model's inputs."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.constants import Array
from ...model.records import File
from ...runtime.values import Sample
from ..running import numpy_type
from .reading import Reading, fixed_sizes, padded, shown

MAX_DYNAMIC_LENGTH = 512
PADDING = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")
FIELDS = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
"""What an input with one of these words in its name is given. Any other one of integers is given the tokens."""
ROBERTA_START, ROBERTA_PAD, ROBERTA_END = 0, 1, 2


class Tokenizing:
    def __init__(self, reading: Reading, origin: str) -> None:
        self._fields = {value: _field(value) for value in reading.inputs}
        if reading.settings.tokenizer is None:
            raise BadInput(f"{origin} is text, and no tokenizer.json is beside the model; name it as data.tokenizer")
        sizes = [fixed_sizes(value) for value in self._fields]
        length = max((size[1] or 0 for size in sizes), default=0) or MAX_DYNAMIC_LENGTH
        self._tokenizer, self._pad = load_tokenizer(reading.settings.tokenizer, length)
        self.batch_size = max((size[0] or 1 for size in sizes), default=1)

    def sample(self, texts: Sequence[str | tuple[str, str]]) -> Sample:
        encodings = self._tokenizer.encode_batch(list(texts))
        sample = {}
        for value, field in self._fields.items():
            width = fixed_sizes(value)[1] or max(len(each.ids) for each in encodings)
            if field == "positions":
                rows = np.stack([self._positions(each.ids, width) for each in encodings])
            else:
                filler = self._pad if field == "ids" else 0
                rows = padded([np.array(getattr(each, field), np.int64) for each in encodings], width, filler)
            sample[str(value.name)] = rows.astype(numpy_type(value.dtype or 0))
        return sample

    def _positions(self, ids: list[int], width: int) -> Array:
        """RoBERTa and its kin, which are known by their special tokens, count from after the padding's id."""
        if (*ids[:1], self._pad, *ids[-1:]) != (ROBERTA_START, ROBERTA_PAD, ROBERTA_END):
            return np.arange(width)
        return np.where(np.arange(width) < len(ids), np.arange(width) + ROBERTA_PAD + 1, ROBERTA_PAD)


def _field(value: ir.Value) -> str:
    field = next((field for word, field in FIELDS.items() if word in str(value.name).lower()), "ids")
    is_tensor = isinstance(value.type, ir.TensorType) and len(fixed_sizes(value)) == 2
    if not is_tensor or not (field == "attention_mask" or (value.dtype and value.dtype.is_integer())):
        raise BadInput(f"text cannot give the input {value.name!r}, which is {shown(value)}; that needs an .npz file")
    return field


def load_tokenizer(config: File, length: int = MAX_DYNAMIC_LENGTH) -> tuple[Any, int]:
    """One that cuts to `length` and does not pad, and the token to pad with.

    `tokenizers` changed its interface in 1.0, and `transformers` needs the old one. The file's format serves both.
    """
    from tokenizers import Tokenizer

    try:
        settings = json.loads(config.path.read_text(encoding="utf-8-sig"))
        cutting = {"max_length": length, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
        loaded: Any = Tokenizer.from_str(json.dumps(settings | {"truncation": cutting, "padding": None}))
        tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        known = (token for word in PADDING if (token := tokenizer.token_to_id(word)) is not None)
        return tokenizer, int(settings["padding"]["pad_id"]) if settings.get("padding") else next(known, 0)
    except Exception as error:  # It raises no narrower class.
        raise BadInput(f"{config.path}: not a tokenizer.json in UTF-8: {one_line(error, 200)}") from None
