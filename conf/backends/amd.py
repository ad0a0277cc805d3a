from .backend import Backend, Packaging

VITISAI = Backend(
    name="vitisai",
    runtime_name="VitisAIExecutionProvider",
    devices=("npu",),
    aliases=("vitis", "ryzenai"),
    packaging=Packaging(("onnxruntime-vitisai",), origin="the installer of AMD's Ryzen AI Software"),
)
MIGRAPHX = Backend(
    name="migraphx",
    runtime_name="MIGraphXExecutionProvider",
    devices=("gpu",),
    packaging=Packaging(("onnxruntime-migraphx",), origin="AMD's onnxruntime-migraphx wheel for your version of ROCm"),
)
