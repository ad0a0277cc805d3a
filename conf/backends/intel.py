from .backend import Arithmetic, Backend, Packaging, Partitioning

DEVICES = ("cpu", "gpu", "npu")

OPENVINO = Backend(
    name="openvino",
    runtime_name="OpenVINOExecutionProvider",
    devices=DEVICES,
    aliases=("ov", "intel"),
    packaging=Packaging(
        ("onnxruntime-ep-openvino", "onnxruntime-openvino"),
        plugin="onnxruntime_ep_openvino",
        built_into="onnxruntime-openvino",
    ),
    device_options={device: {"device_type": device.upper()} for device in DEVICES},
    arithmetic=Arithmetic(half_precision=("gpu", "npu")),
    partitioning=Partitioning(
        not_alone=("*",),
        not_first=(
            *("Cast", "ConstantOfShape", "Dropout", "Einsum", "Expand", "GatherElements", "GatherND", "GridSample"),
            *("LSTM", "LayerNormalization", "NonMaxSuppression", "OneHot", "Pad", "RandomNormalLike", "ReduceMin"),
            *("Resize", "Slice", "TopK"),
        ),
        infers_ranks=True,
    ),
)
