from .backend import Arithmetic, Backend, Packaging

COREML = Backend(
    name="coreml",
    runtime_name="CoreMLExecutionProvider",
    devices=("npu", "gpu"),
    packaging=Packaging(("onnxruntime",), origin="ONNX Runtime on macOS", platform="darwin"),
    device_options={
        "npu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndNeuralEngine"},
        "gpu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
    },
    arithmetic=Arithmetic(half_precision=("npu",)),
)
