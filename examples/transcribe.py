"""Turn speech or text into text with the three models that `decoder.encoder` builds, in plain ONNX Runtime.

    python transcribe.py out.encoder.onnx out.prefill.onnx out.decode.onnx whisper-tiny/ speech.wav
    python transcribe.py out.encoder.onnx out.prefill.onnx out.decode.onnx t5-small/ "translate English to German: Hi."

The folder is that of the export. transformers, which needs no PyTorch for this, makes the encoder's inputs. It runs on
the CPU. For the device, open the three sessions as the end of the build's report shows.
"""

import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

import onnxruntime as ort
from generate import generate


def text_for(
    sessions: Sequence[ort.InferenceSession], inputs: Mapping[str, Any], start: Sequence[int], ends: Collection[int]
) -> list[int]:
    """The greedy tokens that follow `start`, until one of `ends` or a full cache."""
    encoder, prefill, decode = sessions
    feed = {each.name: inputs[each.name] for each in encoder.get_inputs()}
    given = dict(zip((each.name for each in encoder.get_outputs()), encoder.run(None, feed), strict=True))
    if "attention_mask" in inputs:
        given["encoder_attention_mask"] = inputs["attention_mask"]
    return list(takewhile(lambda token: token not in ends, generate(prefill, decode, start, given)))


if __name__ == "__main__":
    import soundfile
    import soxr
    from transformers import AutoFeatureExtractor, AutoTokenizer, GenerationConfig

    *models, folder, source = sys.argv[1:]
    opened = [ort.InferenceSession(path) for path in models]
    tokenizer, settings = AutoTokenizer.from_pretrained(folder), GenerationConfig.from_pretrained(folder)
    first_input = opened[0].get_inputs()[0]
    if first_input.name == "input_features":
        extractor = AutoFeatureExtractor.from_pretrained(folder)
        wave, rate = soundfile.read(source, always_2d=True)
        wave = soxr.resample(wave.mean(axis=1), rate, extractor.sampling_rate)
        features = extractor(wave, sampling_rate=extractor.sampling_rate, return_tensors="np")
        tokenizer.set_prefix_tokens(language="en", task="transcribe")
        prefix = tokenizer.prefix_tokens
    else:
        features = tokenizer(
            source, padding="max_length", truncation=True, max_length=first_input.shape[1], return_tensors="np"
        )
        prefix = [settings.decoder_start_token_id]
    print(
        tokenizer.decode(text_for(opened, features, prefix, [settings.eos_token_id]), skip_special_tokens=True).strip()
    )
