"""Running some of ONNX Runtime's graph transformers, and none of the others."""

from collections.abc import Collection, Mapping

import onnx

from onnxfit.conf.capabilities.ort_graph import CAPABILITIES

from ...runtime import client
from ...workspace import Workspace

# ONNX Runtime can only be told what not to run. A test compares this list with its log.
UNOFFERED = """
    AttentionFusion BiasDropoutFusion BiasSkipLayerNormFusion BiasSoftmaxFusion CastChainElimination ClipQuantRewrite
    ConstantSharing FreeDimensionOverrideTransformer FuseFp16InitializerToFp32NodeTransformer GroupQueryAttentionFusion
    GroupQueryAttentionPreNormFusion LabelEncoderFusion LayerNormFusionL2 MatMulActivationFusion MatMulNBitsFusion
    PreShapeNodeElimination QDQFinalCleanupTransformer QDQPropagationTransformer QDQS8ToU8Transformer
    QDQSelectorActionTransformer ReluQuantRewrite SkipLayerNormFusion SliceConcatToSpaceToDepthFusion SwiGluFusion
    EmbedLayerNormFusion TransposeOptimizer_CPUExecutionProvider WeightBiasQuantization WhereDummyDq
"""
KNOWN = {*UNOFFERED.split(), *(name for capability in CAPABILITIES for name in capability.transformers)}
CAST_PREFIX = "InsertedPrecisionFreeCast_"


def transformed(
    workspace: Workspace,
    view: onnx.ModelProto,
    chosen: Collection[str],
    level: str = "extended",
    config: Mapping[str, str] | None = None,
) -> onnx.ModelProto:
    """What a CPU session saves, without the Casts by which it computes float16 in float32."""
    settings = {"optimization.enable_gelu_approximation": str(int("GeluApproximation" in chosen)), **(config or {})}
    saved = client.optimized(workspace, view, level, sorted(KNOWN.difference(chosen)), settings)
    nodes = [node for node in saved.graph.node if not node.name.startswith(CAST_PREFIX)]
    if len(nodes) < len(saved.graph.node):
        for node in nodes:
            node.input[:] = [name.removeprefix(CAST_PREFIX) for name in node.input]
            node.output[:] = [name.removeprefix(CAST_PREFIX) for name in node.output]
        del saved.graph.node[:]
        saved.graph.node.extend(nodes)
    return saved
