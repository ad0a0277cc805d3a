"""onnxfit's quantized models beside those of the vendor's recipe, on Qualcomm's simulator.

    python bench/quantize.py MODELS INPUTS [NAME ...] [DIM=SIZE ...] [--only=fixed,auto,vendor]

MODELS and INPUTS are the folders that make_zoo.py and make_inputs.py wrote. Each model is made from the calibration
samples, and judged on the test samples by tests/on_npu.py, which shares no code with onnxfit. The vendor's recipe is
given the model as a float build leaves it, with a finite mask. Its results stay in build/quantize/vendor, where
agreement.py can judge the verdicts on them. speed.py has the times.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from accuracy import WORK as ANSWERS
from accuracy import onnxfit, oracle
from onnx import numpy_helper

WORK = Path(__file__).parent.parent / "build/quantize"
FLOAT = ("--enable-finite-attention-mask", "--no-verify")
FIXED = ("quantize=w8a16", "verify.min_snr_db=0")
AUTO = ("quantize=auto", "verify.min_snr_db=25")
RECIPE = """
import sys, numpy as np, onnx
from onnxruntime import quantization as q
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
model, data, out = sys.argv[1:]
names = [each.name for each in onnx.load(model, load_external_data=False).graph.input]
arrays = np.load(data)
feeds = (dict(zip(names, row)) for row in zip(*(arrays[name] for name in names)))
class Reader(q.CalibrationDataReader):
    def get_next(self):
        return next(feeds, None)
config = get_qnn_qdq_config(model, Reader(), activation_type=q.QuantType.QUInt16, weight_type=q.QuantType.QUInt8)
q.quantize(model, out, config)
"""


def size(model: Path) -> int:
    return sum(each.stat().st_size for each in (model, model.with_name(f"{model.name}.data")) if each.exists())


def without_infinities(path: Path) -> None:
    """A build leaves -inf in a mask, behind a Max. The recipe would take it for a range."""
    graph = (model := onnx.load(path)).graph
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        if tensor.data_type == tensor.FLOAT and np.isinf(array := numpy_helper.to_array(tensor)).any():
            tensor.CopyFrom(numpy_helper.from_array(np.nan_to_num(array, neginf=-1e4, posinf=1e4), tensor.name))
    onnx.save(model, path)


class Subject:
    def __init__(self, model: Path, inputs: Path, pins: list[str]) -> None:
        self.model = model
        inputs_of = onnx.load(model, load_external_data=False).graph.input
        dimensions = {dim.dim_param for each in inputs_of for dim in each.type.tensor_type.shape.dim}
        self.pins = [f"--shape={pin}" for pin in pins if pin.partition("=")[0] in dimensions]
        self.calibration, self.test = (inputs / f"{model.stem}.{each}.npz" for each in ("calibration", "test"))

    def build(self, kind: str, *words: object) -> Path:
        (out := WORK / kind / self.model.name).unlink(missing_ok=True)
        onnxfit("build", self.model, *self.pins, *words, "-o", out)
        return out

    def fixed(self) -> Path:
        return self.build("fixed", *FIXED, "--no-on-device", "--data", self.calibration)

    def auto(self) -> Path:
        return self.build("auto", *AUTO, "--data", self.calibration)

    def vendor(self) -> Path:
        without_infinities(fitted := self.build("float", *FLOAT))
        (out := WORK / "vendor" / self.model.name).parent.mkdir(exist_ok=True)
        subprocess.run([sys.executable, "-c", RECIPE, fitted, self.calibration, out], capture_output=True, check=True)
        return out

    def judged(self, kind: str) -> str:
        if not (out := getattr(self, kind)()).exists():
            return "not written | |"
        partitions, _, snr_db = oracle(self.model, out, self.test)
        return f"{snr_db:.1f} | {size(out) / size(self.model):.3f} | {partitions}"


def main(models: Path, inputs: Path, words: list[str]) -> None:
    for folder in (WORK, ANSWERS):
        folder.mkdir(parents=True, exist_ok=True)
    kinds = next((word[7:] for word in words if word.startswith("--only=")), "vendor,fixed,auto").split(",")
    names = [word for word in words if "=" not in word] or [each.stem for each in sorted(models.glob("*.onnx"))]
    pins = [word for word in words if "=" in word]
    print(f"| model | {' | '.join(f'{kind}, dB | size | partitions' for kind in kinds)} |")
    print("|---" * (1 + 3 * len(kinds)) + "|")
    for name in (name for name in names if (inputs / f"{name}.test.npz").exists()):
        subject = Subject(models / f"{name}.onnx", inputs, pins)
        print(f"| {name} | {' | '.join(map(subject.judged, kinds))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
