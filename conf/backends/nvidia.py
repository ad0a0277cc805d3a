from .backend import Backend, Packaging, Quantizing

TENSORRT_RTX = Backend(
    name="nvtensorrtrtx",
    runtime_name="NvTensorRTRTXExecutionProvider",
    devices=("gpu",),
    aliases=("tensorrt", "trt", "trtrtx", "nv_tensorrt_rtx"),
    packaging=Packaging(
        (*(f"onnxruntime-ep-nv-tensorrt-rtx{cuda}" for cuda in ("", "-cu12", "-cu13")), "onnxruntime-trt-rtx"),
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
        built_into="onnxruntime-trt-rtx",
    ),
    quantizing=Quantizing(is_signed=True, needs_float_bias=True),
)
CUDA = Backend(
    name="cuda",
    runtime_name="CUDAExecutionProvider",
    devices=("gpu",),
    packaging=Packaging(("onnxruntime-gpu",)),
)
