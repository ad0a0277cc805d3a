"""ONNX Runtime's Python transformer optimizer.

`transformers` names its fusions as module.Class. Only the last one's work is kept; any before it prepare its way.
"""

from typing import Any

from .capability import Capability


def _fusion(name: str, category: str, fusions: str, description: str, **more: Any) -> Capability:
    return Capability(name, category, description, portable=False, transformers=tuple(fusions.split()), **more)


# fmt: off
CAPABILITIES: tuple[Capability, ...] = (
    _fusion("fuse-rmsnorm", "layernorm", "fusion_simplified_layernorm.FusionSimplifiedLayerNormalization",
            "Also fuse an RMS norm that multiplies by the root's reciprocal, as in Llama and T5",
            requires=("simplified-layer-norm-fusion",)),
    _fusion("attention-fusion", "attention",
            "fusion_layernorm.FusionLayerNormalization fusion_attention.FusionAttention",
            "Fuse BERT-style self-attention and its projections into com.microsoft's Attention"),
    _fusion("embed-layer-norm-fusion", "layernorm",
            "fusion_layernorm.FusionLayerNormalization fusion_embedlayer.FusionEmbedLayerNoMask",
            "Fuse the embeddings and layer norm before the first attention into EmbedLayerNormalization",
            requires=("attention-fusion",)),
    _fusion("skip-layer-norm-fusion", "layernorm", "fusion_skiplayernorm.FusionSkipLayerNormalization",
            "Fuse a residual Add and LayerNormalization into SkipLayerNormalization", requires=("layer-norm-fusion",)),
    _fusion("bias-skip-layer-norm-fusion", "layernorm", "fusion_skiplayernorm.FusionBiasSkipLayerNormalization",
            "Fuse a bias into the SkipLayerNormalization after it", requires=("skip-layer-norm-fusion",)),
)
# fmt: on
