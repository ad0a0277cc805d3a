"""The texts that an encoder and a decoder generate on their own, and how far they are from the original's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..metrics.records import Measurement
from ..model.records import File, Model
from ..runtime import client
from ..runtime.children import Refused
from ..samples.data.tokens import load_tokenizer
from ..samples.records import Samples
from ..workspace import Workspace
from .generation import WHOLE_PROMPT, setup_of
from .records import Interface, Prompt, SpecialTokens, Text

FILES = ("../runtime/generating.py",)


def original_texts(
    workspace: Workspace,
    encoder: Model,
    first: Model,
    model: Model,
    interface: Interface,
    inputs: Samples,
    special: SpecialTokens,
    length: int,
) -> tuple[Text, ...]:
    if inputs.error:
        raise BadInput(f"the encoder has no inputs to run on: {inputs.error}")
    if len(special.start) >= length:
        raise BadInput(f"decoder.cache_length is {length}, which leaves no room after the start tokens")
    models = {"encoder": encoder, "first": first, "prefill": model, "decode": model}
    setup = setup_of(workspace, models, interface, WHOLE_PROMPT)
    results = _generate(workspace, setup, [(special.start, each) for each in inputs.samples], special.ends, length)
    names = inputs.names or [""] * len(results)
    return tuple(
        Text(Prompt(tuple(start), given), tuple(tokens), name)
        for (start, tokens), given, name in zip(results, inputs.samples, names, strict=True)
    )


def word_errors(
    workspace: Workspace,
    encoder: Model,
    prefill: Model,
    decode: Model,
    interface: Interface,
    expected: tuple[Text, ...],
    ends: tuple[int, ...],
    width: int,
    length: int,
    tokenizer: File | None,
) -> Measurement:
    """The word error rate of the fixed models against the original. With no tokenizer, each token is a word."""
    setup = setup_of(workspace, {"encoder": encoder, "prefill": prefill, "decode": decode}, interface, width, length)
    setup["level"] = "basic"
    results = _generate(workspace, setup, [(each.prompt.tokens, each.prompt.given) for each in expected], ends, length)
    words = _splitter(tokenizer)
    pairs = [(words(old.tokens), words(new)) for old, (_, new) in zip(expected, results, strict=True)]
    errors = [edit_distance(old, new) for old, new in pairs]
    return Measurement(
        kind="words",
        output="text",
        why="the models generate it together",
        value=sum(errors) / max(sum(len(old) for old, _ in pairs), 1),
        samples=len(expected),
        worst_sample=(expected[errors.index(max(errors))].name or None) if any(errors) else None,
        details={"same text": errors.count(0) / len(errors)},
    )


def edit_distance(old: Sequence[object], new: Sequence[object]) -> int:
    """Levenshtein's: how many items are replaced, left out or put in."""
    row = list(range(len(new) + 1))
    for done, wanted in enumerate(old, 1):
        above, row = row, [done]
        for place, actual in enumerate(new):
            row.append(min(above[place] + (wanted != actual), above[place + 1] + 1, row[place] + 1))
    return row[-1]


def _splitter(file: File | None) -> Callable[[Sequence[int]], Sequence[object]]:
    if file is None:
        return list
    tokenizer, _ = load_tokenizer(file)
    return lambda tokens: list(tokenizer.decode(list(tokens)).split())


def _generate(
    workspace: Workspace,
    setup: Mapping[str, object],
    prompts: Sequence[tuple[Sequence[int | None], Blob]],
    ends: Sequence[int],
    length: int,
) -> Any:
    given = [(start, workspace.blobs.path(inputs)) for start, inputs in prompts]
    try:
        return client.call(workspace, "generating:texts", setup=setup, prompts=given, ends=ends, length=length)
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot generate with it: {client.readable(error)}") from None
