"""Text, one sample on each line, tokenized and padded to the model's shapes."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.reading import required_inputs
from ...model.records import File
from ...runtime.values import Sample
from ..running import numpy_type
from .shapes import batches, fixed_sizes, shown

MAX_LINE = 1 << 20
MAX_DYNAMIC_LENGTH = 512
PADDING = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")
FIELDS = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "position": "positions"}
"""What an input with one of these words in its name is given. Any other one of integers is given the tokens."""


def samples(file: File, graph: ir.Graph, config: File | None) -> Iterator[Sample]:
    fields = {value: _field(value) for value in required_inputs(graph)}
    if config is None:
        raise BadInput(
            f"{file.path.name} is text, and no tokenizer.json is beside the model; name it as data.tokenizer"
        )
    sizes = [fixed_sizes(value) for value in fields]
    tokenizer, pad = _tokenizer(config, max((size[1] or 0 for size in sizes), default=0) or MAX_DYNAMIC_LENGTH)
    for batch in batches(_lines(file), max((size[0] or 1 for size in sizes), default=1)):
        sample, encoded = {}, [tokenizer.encode(line) for line in batch]
        for value, field in fields.items():
            width = fixed_sizes(value)[1] or max(len(each.ids) for each in encoded)
            rows = [range(width) if field == "positions" else getattr(each, field) for each in encoded]
            padded = [[*row, *[pad * (field == "ids")] * width][:width] for row in rows]
            sample[str(value.name)] = np.array(padded, numpy_type(value.dtype or 0))
        yield sample


def _field(value: ir.Value) -> str:
    field = next((field for word, field in FIELDS.items() if word in str(value.name).lower()), "ids")
    is_tensor = isinstance(value.type, ir.TensorType) and len(fixed_sizes(value)) == 2
    if not is_tensor or not (field == "attention_mask" or (value.dtype and value.dtype.is_integer())):
        raise BadInput(f"text cannot give the input {value.name!r}, which is {shown(value)}; that needs an .npz file")
    return field


def _tokenizer(config: File, length: int) -> tuple[Any, int]:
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


def _lines(file: File) -> Iterator[str]:
    try:
        with file.path.open(encoding="utf-8-sig") as lines:
            while line := lines.readline(MAX_LINE + 1):
                if "\0" in line:  # As in UTF-16 with no byte order mark.
                    raise UnicodeError
                if len(line) > MAX_LINE:
                    raise BadInput(
                        f"{file.path.name} has a line of more than {MAX_LINE:,} characters, which is the limit"
                    )
                if line.strip():
                    yield line.strip()
    except UnicodeError:
        raise BadInput(f"{file.path.name} is neither an .npz file nor text in UTF-8") from None
