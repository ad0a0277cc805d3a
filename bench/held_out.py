"""Export the architectures on which agreement.py judges the rules, none of which shaped the grid or a rewrite.

    exporter/bin/python held_out.py DIR [NAME ...]

It needs the environment of make_zoo.py, and onnxruntime for the quantized models. Names are as in exports.py.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from exports import DECODER, GROUPED, IMAGE, PATCHES, SEQ2SEQ, STAGES, TEXT, TOKENS, WAVES, WORDS, Inputs, tiny
from make_zoo import Recipe, make

ARCHITECTURES: dict[str, tuple[Inputs, dict[str, Any], str]] = {
    "albert": (TEXT, WORDS | {"embedding_size": 16}, "14"),
    "electra": (TEXT, WORDS | {"embedding_size": 16}, "23d"),
    "squeezebert": (TEXT, WORDS | {"embedding_size": 32}, "13e"),
    "phi": (TEXT, WORDS, "16"),
    "mistral": (TEXT, GROUPED | {"sliding_window": 8}, "21d"),
    "olmo2": (TEXT, GROUPED, "23d"),
    "marian": (TEXT | DECODER, SEQ2SEQ | TOKENS, "15"),
    "hubert": ({"input_values": (1, 800)}, WAVES, "19d"),
    "deit": (IMAGE, PATCHES, "22d"),
    "yolos": (IMAGE, PATCHES | {"image_size": [96, 96], "num_detection_tokens": 4}, "17"),
    "regnet": (IMAGE, STAGES | {"groups_width": 8}, "13"),
    "poolformer": (IMAGE, STAGES, "18d"),
    "cvt": (IMAGE, {"embed_dim": [8, 12, 24], "depth": [1, 2, 3]}, "20"),
}


def quantized(recipe: Recipe) -> Recipe:
    """Static QDQ by ONNX Runtime's quantizer, with per-channel weights."""

    def write(path: Path) -> None:
        import numpy as np
        import onnxruntime
        from onnxruntime import quantization

        with tempfile.TemporaryDirectory() as folder:
            recipe(plain := Path(folder, "plain.onnx"))
            random = np.random.default_rng(0)
            feeds = iter(
                {
                    each.name: random.random(each.shape, np.float32)
                    if "float" in each.type
                    else random.integers(2, size=each.shape)
                    for each in onnxruntime.InferenceSession(plain).get_inputs()
                }
                for _ in range(4)
            )

            class Reader(quantization.CalibrationDataReader):
                def get_next(self) -> Any:
                    return next(feeds, None)

            quantization.quantize_static(
                plain, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
            )

    return write


HELD_OUT = {
    f"{model_type}_{variant}": tiny(model_type, inputs, variant, config)
    for model_type, (inputs, config, variants) in ARCHITECTURES.items()
    for variant in variants.split()
}
HELD_OUT |= {f"{name}_qdq": quantized(HELD_OUT[name]) for name in ("regnet_13", "yolos_17")}

if __name__ == "__main__":
    make(HELD_OUT, Path(sys.argv[1]), sys.argv[2:])
