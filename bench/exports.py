"""Export small models of many architectures, with random weights, to see what real exporters write.

    exporter/bin/python exports.py DIR [NAME ...]

It needs the environment of make_zoo.py and downloads nothing. A name ends in its opset, then `d` if PyTorch's
dynamo exporter wrote it, then `e` if its attention is eager and not SDPA. A model already in DIR is left alone.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from make_zoo import Recipe, exported, make

Inputs = Mapping[str, tuple[int, ...]]


def tiny(model_type: str, inputs: Inputs, variant: str, config: Mapping[str, Any]) -> Recipe:
    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        settings = transformers.AutoConfig.for_model(model_type, **config)
        settings.use_cache = False
        with tempfile.TemporaryDirectory() as folder:
            transformers.AutoModel.from_config(settings).save_pretrained(folder)
            attention = "eager" if "e" in variant else None
            exported(folder, inputs, int(variant[:2]), dynamo="d" in variant, attn_implementation=attention)(path)

    return write


TEXT = {"input_ids": (1, 16), "attention_mask": (1, 16)}
PAIRS = {"input_ids": (2, 16), "attention_mask": (2, 16)}
DECODER = {"decoder_input_ids": (1, 8), "decoder_attention_mask": (1, 8)}
IMAGE = {"pixel_values": (1, 3, 64, 64)}

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
WORDS = {**LAYERS, "vocab_size": 128, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
GROUPED = {**WORDS, "num_key_value_heads": 2, "head_dim": 8}
PATCHES = {**LAYERS, "image_size": 64, "patch_size": 16}
SEQ2SEQ = {"d_model": 32} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 64))
}
TOKENS = {"vocab_size": 128, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 2}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
WINDOWS = {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
WAVES = {**WORDS, "conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 16}
RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}

# Model type: inputs, config, and the endings of its names.
ARCHITECTURES: dict[str, tuple[Inputs, dict[str, Any], str]] = {
    "bert": (PAIRS, WORDS, "13e 14 18d 23d"),
    "roberta": (TEXT, WORDS, "17 20d"),
    "deberta-v2": (TEXT, WORDS | RELATIVE, "15 21d"),
    "mpnet": (TEXT, WORDS, "14"),
    "modernbert": (TEXT, WORDS | {"local_attention": 8}, "17 23d"),
    "gpt2": (TEXT, WORDS, "14 18d 23d"),
    "opt": (TEXT, WORDS | {"ffn_dim": 64, "word_embed_proj_dim": 32}, "17"),
    "bloom": (TEXT, WORDS, "18d"),
    "gptj": (TEXT, WORDS | {"rotary_dim": 4}, "18d"),
    "llama": (TEXT, GROUPED, "17 23d"),
    "qwen3": (PAIRS, GROUPED, "20d 23d"),
    "gemma2": (TEXT, GROUPED | {"sliding_window": 8}, "22d"),
    "bart": (TEXT | DECODER, SEQ2SEQ | TOKENS, "16 23d"),
    "t5": (TEXT | DECODER, TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}, "14 23de"),
    "whisper": ({"input_features": (1, 80, 64)} | DECODER, SEQ2SEQ | TOKENS | {"max_source_positions": 32}, "17 23d"),
    "wav2vec2": ({"input_values": (1, 800)}, WAVES, "14 20d"),
    "clip": (TEXT | IMAGE, {"text_config": WORDS, "vision_config": PATCHES, "projection_dim": 16}, "17 23d"),
    "swin": (IMAGE, WINDOWS, "13e 17 18de"),
    "swinv2": (IMAGE, WINDOWS, "20d"),
    "dinov2": (IMAGE, PATCHES | {"image_size": 96}, "17 23d"),
    "detr": (IMAGE, SEQ2SEQ | {"num_queries": 8, "backbone_config": {"model_type": "resnet", **STAGES}}, "17 18d"),
    "mobilevit": (IMAGE, {"hidden_sizes": [16, 24, 32], "neck_hidden_sizes": [8, 8, 8, 16, 16, 16, 32]}, "14 18d"),
    "convnextv2": (IMAGE, STAGES, "17"),
    "segformer": (IMAGE, STAGES | {"num_attention_heads": [1, 2, 3, 4]}, "13e"),
    "xlnet": (TEXT, {"vocab_size": 128, "d_model": 32, "n_layer": 1, "n_head": 4, "d_inner": 64}, "14"),
    "longformer": (TEXT, WORDS | {"attention_window": 8}, "17"),
    "convbert": (TEXT, WORDS | {"embedding_size": 32}, "17 19d"),
    "roformer": (TEXT, WORDS, "14 18d"),
    "falcon": (TEXT, WORDS, "18d"),
    "gpt_neox": (TEXT, WORDS, "17 23d"),
    "mpt": (TEXT, WORDS | {"max_seq_len": 16}, "17"),
    "mamba": ({"input_ids": (1, 4)}, WORDS, "18d"),
    "wavlm": ({"input_values": (1, 800)}, WAVES, "17 18d"),
    "beit": (IMAGE, PATCHES | {"use_relative_position_bias": True}, "17"),
    "vitdet": (IMAGE, PATCHES | {"window_size": 3, "window_block_indices": [0], "pretrain_image_size": 32}, "18d"),
    "hiera": (IMAGE, {"image_size": [64, 64], "embed_dim": 8, "depths": [1, 1, 1, 1]}, "17 18d"),
    "focalnet": (IMAGE, {"image_size": 64, "embed_dim": 8, "depths": [1, 1, 1, 1]}, "17"),
    "swin2sr": ({"pixel_values": (1, 3, 16, 16)}, WINDOWS | {"image_size": 16}, "17"),
    "timesformer": ({"pixel_values": (1, 2, 3, 64, 64)}, PATCHES | {"num_frames": 2}, "17"),
    "mobilenet_v2": (IMAGE, {"depth_multiplier": 0.25}, "13"),
    "sam_vision_model": (IMAGE, PATCHES | {"window_size": 3, "global_attn_indexes": [1], "mlp_dim": 64}, "17"),
}

EXPORTS = {
    f"{model_type.replace('-', '_')}_{variant}": tiny(model_type, inputs, variant, config)
    for model_type, (inputs, config, variants) in ARCHITECTURES.items()
    for variant in variants.split()
}

if __name__ == "__main__":
    make(EXPORTS, Path(sys.argv[1]), sys.argv[2:])
