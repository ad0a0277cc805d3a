"""Rebuild, with random weights, models whose times on real chips Qualcomm has published.

    exporter/bin/pip install torch transformers onnx
    exporter/bin/pip install --no-deps --target timm timm torchvision
    PYTHONPATH=timm exporter/bin/python bench/times/export.py DIR vision [NAME ...]
    exporter/bin/python bench/times/export.py DIR text [NAME ...]

The architectures and their sizes are those of qai-hub-models 0.65.0. Each gets NAME.onnx, and two samples in NAME.npz.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

TORCHVISION = {
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "resnet101": ("resnet101", 224),
    "regnet": ("regnet_x_3_2gf", 224),
    "googlenet": ("googlenet", 224),
    "squeezenet1_1": ("squeezenet1_1", 224),
    "mobilenet_v2": ("mobilenet_v2", 224),
    "mobilenet_v3_large": ("mobilenet_v3_large", 224),
    "efficientnet_b0": ("efficientnet_b0", 224),
    "efficientnet_b4": ("efficientnet_b4", 380),
    "convnext_tiny": ("convnext_tiny", 224),
    "vit": ("vit_b_16", 224),
}
TIMM = {
    "dla102x": ("dla102x", 224),
    "inception_v4": ("inception_v4", 299),
    "efficientnet_lite4": ("tf_efficientnet_lite4", 300),
    "efficientformer": ("efficientformer_l1", 224),
    "levit": ("levit_128s", 224),
}


def images(channels, side):
    return {"image": np.random.default_rng(0).random((2, channels, side, side), np.float32)}


def with_trained_statistics(model, inputs):
    """Exporters merge equal tensors, and untrained batch norms let the values vanish or explode."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        model.train()(*map(torch.tensor, inputs.values()))
    return model.eval()


class Denoiser(torch.nn.Module):
    """DnCNN: 17 Convs of 64 channels, which predict the noise."""

    def __init__(self):
        super().__init__()
        widths = [1, *[64] * 16, 1]
        layers = []
        for inputs, outputs in pairwise(widths):
            layers += [torch.nn.Conv2d(inputs, outputs, 3, padding=1), torch.nn.ReLU()]
        self.noise = torch.nn.Sequential(*layers[:-1])

    def forward(self, image):
        return (image - self.noise(image)).clamp(0, 1)


def vision_models():
    for operator in ("nms", "qnms"):  # torchvision expects them of its own build of torch.
        torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float iou) -> Tensor")
    import timm.utils
    import torchvision

    for name, (architecture, side) in TORCHVISION.items():
        settings = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
        yield name, torchvision.models.get_model(architecture, **settings), images(3, side)
    for name, (architecture, side) in TIMM.items():
        model = with_trained_statistics(timm.create_model(architecture), images(3, side))
        yield name, timm.utils.reparameterize_model(model), images(3, side)  # A batch norm goes into its linear layer.
    yield "dncnn", Denoiser(), images(1, 256)


class TextModel(torch.nn.Module):
    def __init__(self, model, head):
        super().__init__()
        self.model = model
        self.head = head

    def forward(self, tokens, mask):
        bias = (1 - mask[:, None, None]) * -10  # As Qualcomm patches it.
        return self.head(self.model(input_ids=tokens, attention_mask=bias)[0], mask)


def mean_pooled(hidden, mask):
    weights = mask.unsqueeze(-1)
    return torch.nn.functional.normalize((hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def one_token(logits, _):
    return logits[:, 1]


def text_models():
    import transformers as hf

    def tokens(length):
        mask = np.arange(length) < np.array([[length - 1], [length // 2]])
        ids = np.random.default_rng(0).integers(1000, 20000, (2, length))
        return {"tokens": np.int32(ids), "mask": np.float32(mask)}

    eager = {"attn_implementation": "eager"}
    small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    yield "minilm_v2", TextModel(hf.BertModel(hf.BertConfig(**small, **eager), False), mean_pooled), tokens(128)
    masked = hf.BertForMaskedLM(hf.BertConfig(tie_word_embeddings=False, **eager))
    yield "bert_base_uncased_hf", TextModel(masked, one_token), tokens(384)
    base = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
    masked = hf.AlbertForMaskedLM(hf.AlbertConfig(tie_word_embeddings=False, **base, **eager))
    yield "albert_base_v2_hf", TextModel(masked, one_token), tokens(384)


if __name__ == "__main__":
    folder, kind = Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, model, inputs in {"vision": vision_models, "text": text_models}[kind]():
        if sys.argv[3:] and name not in sys.argv[3:]:
            continue
        sample = tuple(torch.tensor(array[:1]) for array in inputs.values())
        model = with_trained_statistics(model, inputs)
        torch.onnx.export(model, sample, folder / f"{name}.onnx", input_names=[*inputs], opset_version=17, dynamo=False)
        np.savez(folder / f"{name}.npz", **inputs)
        print(name, flush=True)
