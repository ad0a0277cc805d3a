"""OpenVINO, as its plug-in behaves. The Windows wheel has the compiler for Intel's NPU."""

from .backend import Arithmetic, Backend, Chip, LoggedTime, Messages, Packaging, Partitioning

DEVICES = ("cpu", "gpu", "npu")


def _chip(name: str, npu_platform: int, pci_ids: str) -> Chip:
    return Chip(name, {"npu_platform": str(npu_platform)}, str(npu_platform), listed_as={"device_id": pci_ids})


OPENVINO = Backend(
    name="openvino",
    runtime_name="OpenVINOExecutionProvider",
    devices=DEVICES,
    aliases=("ov", "intel"),
    packaging=Packaging(
        ("onnxruntime-ep-openvino", "onnxruntime-openvino"),
        runtime="OpenVINO",
        plugin="onnxruntime_ep_openvino",
        built_into="onnxruntime-openvino",
        compiler_platform="win32",
    ),
    device_options={device: {"device_type": device.upper()} for device in DEVICES},
    chips=(
        _chip("lunar_lake", 4000, "0x643e"),
        _chip("panther_lake", 5010, "0xb03e"),
        _chip("wildcat_lake", 5020, "0xfd3e"),
        _chip("nova_lake", 6010, "0xd71d"),
        _chip("meteor_lake", 3720, "0x7d1d|0xad1d"),  # The second is Arrow Lake's.
    ),
    architecture_option="npu_platform",
    has_virtual_devices=True,
    is_probed_pairwise=True,
    arithmetic=Arithmetic(half_precision=("gpu", "npu")),
    partitioning=Partitioning(shortest_model=4, infers_shapes=True),
    messages=Messages(
        context_architecture=r".*\bnpu=(\d+)",
        clutter=(
            r"(?s).*Compiler returned msg:",
            r"(?s).*(?:Exception from|Check '.*' failed at) \S+:\d+:",
        ),
    ),
    logged_time=LoggedTime(
        options={"load_config": '{"NPU": {"LOG_LEVEL": "LOG_INFO"}}'},
        microseconds=r"Estimated inference latency: ([\d.]+) us",
    ),
)
