from .backend import Backend, Packaging, Quantizing

DIRECTML = Backend(
    name="dml",
    runtime_name="DmlExecutionProvider",
    devices=("gpu",),
    aliases=("directml",),
    packaging=Packaging(("onnxruntime-directml",)),
)
CPU = Backend(
    name="cpu",
    runtime_name="CPUExecutionProvider",
    devices=("cpu",),
    packaging=Packaging(("onnxruntime",)),
    # On x86 without VNNI, the sums of uint8 × int8 products saturate at 16 bits.
    quantizing=Quantizing(needs_unsigned_weights=True),
)
