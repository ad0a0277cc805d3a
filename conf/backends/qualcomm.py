"""Qualcomm's NPU. The faults of its compiler need the graph, and are in stages/providers/faults/qnn.py."""

from .backend import Arithmetic, Backend, Chip, Estimator, Messages, Packaging, Partitioning, Quantizing, Trace

FIRST_TO_GIVE_NAN = 79
"""From this HTP architecture on, an overflow can give NaN. Older chips and the simulator saturate."""
FIRST_TO_SHARE_WEIGHTS = 73


def _chip(name: str, soc_model: int, htp_arch: int, takes_floats: bool = True, in_windows: str = "") -> Chip:
    """`in_windows` matches the name that the NPU has there, after "Snapdragon(R)"."""
    listed_as = {"target_architecture": str(soc_model)}
    if in_windows:
        listed_as["Description"] = rf"Snapdragon\(R\) {in_windows} .*"
    return Chip(
        name,
        options={"soc_model": str(soc_model), "htp_arch": str(htp_arch)},
        architecture=str(htp_arch),
        takes_floats=takes_floats,
        overflows_to_nan=htp_arch >= FIRST_TO_GIVE_NAN,
        shares_weights=htp_arch >= FIRST_TO_SHARE_WEIGHTS,
        listed_as=listed_as,
    )


QNN = Backend(
    name="qnn",
    runtime_name="QNNExecutionProvider",
    devices=("npu",),
    aliases=("qualcomm", "htp"),
    packaging=Packaging(
        ("onnxruntime-qnn",),
        runtime="QNN",
        plugin="onnxruntime_qnn",
        plugin_paths={"backend_path": "get_qnn_htp_path"},
    ),
    chips=(
        _chip("x_elite", 60, 73, in_windows="X"),
        _chip("x2_elite", 88, 81, in_windows="X2"),
        _chip("8_gen1", 36, 69),
        _chip("8_gen2", 43, 73),
        _chip("8_gen3", 57, 75),
        _chip("8_elite", 69, 79),
        _chip("8_elite_gen5", 87, 81),
        _chip("iq9075", 77, 73),
        _chip("sa8295p", 39, 68),
        _chip("sa8775p", 52, 73),
        _chip("qcs6490", 93, 68, takes_floats=False),
    ),
    architecture_option="htp_arch",
    simulates=True,
    arithmetic=Arithmetic(
        half_precision=("npu",),
        saturates=True,
        smallest_epsilon=2.0**-14,
        largest_divisor=2.0**14,
        quirks=("exponent", "integer", "sign", "tangent", "angle", "negative zero", "saturation", "probability"),
        fused_norms=("layer_norm Pow scale bias", "rms_norm Pow Reciprocal scale"),
    ),
    quantizing=Quantizing(
        narrows_products=True,
        fixed_ranges={"HardSigmoid": (0, 1), "Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)},
        fails_before_quantizers=("RMSNormalization",),
        edge_options={"offload_graph_io_quantization": "0"},
        block_options={"enable_block_quant_weight_optimization": "1"},
        blocks_need_conv=True,
        faster_with_int32_bias=("LayerNormalization",),
        faster_with=("fuse-linear-bias", "fold-attention-scale"),
    ),
    partitioning=Partitioning(
        enters_bodies=False,
        not_alone=("QuantizeLinear", "DequantizeLinear"),
        refused_as_groups=("Erf", "NonZero", "ReduceProd"),
    ),
    messages=Messages(
        trace=Trace(
            options={"enable_framework_op_trace": "1", "framework_op_trace_dir": "{folder}"},
            list_key="unsupported_nodes",
            name_key="node_name",
            reason_key="reason",
        ),
        doubtful_out_of_memory="QNN_COMMON_ERROR_MEM_ALLOC",
        restart="SSR detected",
        no_such_operator="are not supported by",
        clutter=(r"(?<=QNN EP\.)\w+ node .*",),
        context_architecture=r"(?:[^:]*:){4}([^:]*)",
    ),
    fast_options={"htp_graph_finalization_optimization_mode": "3", "htp_performance_mode": "burst"},
    estimator=Estimator(
        chip="sa8775p",  # It estimates only for automotive chips, and this one has the X Elite's architecture.
        options={
            "vtcm_mb": "8",
            "htp_graph_finalization_optimization_mode": "3",
            "offload_graph_io_quantization": "0",
            "profiling_level": "basic",
            "profiling_file_path": "{file}",
        },
        label_column="Event Identifier",
        value_column="Time",
        rows={
            "microseconds": "Simulated (Accelerator exec time us)",
            "bytes_read": "Input Fill",
            "bytes_spilled": "Intermediate Spill",
            "uncosted_operators": "Missing Ops (Number of Ops with no Costs associated)",
        },
    ),
)
