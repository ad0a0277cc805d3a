"""Write transformer.onnx: a small encoder with random weights, as PyTorch's exporter gives it, and samples.npz.

pip install torch onnx onnxscript
python examples/export_transformer.py
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

WIDTH, HEADS, LAYERS, WORDS, LENGTH = 64, 4, 3, 500, 32


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.ffn_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.ffn = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.ffn(self.ffn_norm(x))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        # The mask is built by indexing, as Hugging Face's models build theirs.
        batch, keys = torch.arange(1)[:, None, None, None], torch.arange(LENGTH)[None, None, None, :]
        mask = attention_mask.bool()[batch, keys].expand(1, 1, LENGTH, LENGTH)
        x = self.words(input_ids) + self.positions
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)


if __name__ == "__main__":
    torch.manual_seed(0)
    sample = tuple(torch.ones(1, LENGTH, dtype=torch.int64) for _ in range(2))
    program = torch.onnx.export(Encoder().eval(), sample, output_names=["hidden"], opset_version=23, dynamo=True)
    for node in program.model.graph:  # Stack traces hold the paths of the machine that exported.
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    program.save(Path(__file__).with_name("transformer.onnx"), external_data=False)
    random = np.random.default_rng(0)
    mask = (np.arange(LENGTH) < random.integers(8, LENGTH + 1, (16, 1, 1))).astype(np.int64)
    tokens = random.integers(1, WORDS, mask.shape) * mask
    np.savez_compressed(Path(__file__).with_name("samples.npz"), input_ids=tokens, attention_mask=mask)
