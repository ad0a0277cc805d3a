import onnx
import onnx_ir as ir
import pytest
from models import parse

from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import books
from onnxfit.stages.providers.features import features
from onnxfit.stages.providers.records import Target
from onnxfit.stages.providers.tables import READERS, read_table
from onnxfit.stages.providers.units import lift_constants, units

SHIPPED = ["cuda/gpu", "dml/gpu", "nvtensorrtrtx/gpu", "migraphx/gpu", "vitisai/npu", "coreml/npu", "coreml/gpu"]
SHIPPED += ["openvino/gpu"]
CONV = "g (float[1,1,4,4] x) => (y) <float[1,1,1,1] w = {1}> {y = Conv(x, w)}"
SUM = "g (float[2,3] x, int64[1] axes) => (float[2,1] y) {y = ReduceSum(x, axes)}"
FIXED_SUM = "g (float[2,3] x) => (y) <int64[1] axes = {1}> {y = ReduceSum(x, axes)}"


def node(op, tensor="float[2,3]", inputs="x"):
    return f"g ({tensor} x) => (y) {{y = {op}({inputs})}}"


def quantized(op, dtype):
    return f"""g ({dtype}[2,3] x) => (y) <float s = {{0.5}}, {dtype} z = {{0}}>
        {{a = DequantizeLinear(x, s, z) b = {op}(a) y = QuantizeLinear(b, s, z)}}"""


def resize(attributes):
    return f'g (float[1,1,2,2] x) => (y) <float[4] s = {{1,1,2,2}}> {{y = Resize<{attributes}>(x, "", s)}}'


def outcome(book, text, opset=17):
    model = lift_constants(ir.from_proto(onnx.shape_inference.infer_shapes(parse(text, opset))))
    (unit,) = units(model.graph)
    if unit.subject not in book.rules:
        return book.unlisted
    seen = features(unit, model.opset_imports)
    return next((rule.outcome for rule in book.rules[unit.subject] if rule.matches(seen)), "unknown")


def read(target, text):
    return read_table(Target(*target.split("/")), text, "made up")


def shipped(target):
    return books.read(books.find(Target(*target.split("/"))))


KERNELS = """
## Operators implemented by CUDAExecutionProvider
|**Operator Domain:** *ai.onnx*||||
|Relu|*in* X:**T**<br> *out* Y:**T**|13+|**T** = tensor(float), tensor(float16)|
|||[6, 12]|**T** = tensor(float)|
|Where|*in* condition:**B**<br> *in* X:**T**<br> *in* Y:**T**|16+|**B** = tensor(bool)<br/> **T** = tensor(int64)|
|**Operator Domain:** *com.microsoft*||||
|Gelu|*in* X:**T**<br> *out* Y:**T**|1+|**T** = tensor(float16)|
|**Operator Domain:** *com.ms.internal.nhwc*||||
|Tanh|*in* X:**T**<br> *out* Y:**T**|13+|**T** = tensor(float)|
## Operators implemented by DmlExecutionProvider
|**Operator Domain:** *ai.onnx*||||
|Abs|*in* X:**T**<br> *out* Y:**T**|13+|**T** = tensor(float)|
"""


def test_a_kernel_covers_its_own_versions_and_types():
    book = read("cuda/gpu", KERNELS)
    assert sorted(book.rules) == ["Relu", "Where", "com.microsoft.Gelu"]
    assert list(read("dml/gpu", KERNELS).rules) == ["Abs"]
    half = node("Relu", "float16[2]")
    assert [outcome(book, half, opset) for opset in (12, 13, 14)] == ["refuses", "takes", "refuses"]
    assert outcome(book, node("Relu"), 12) == "takes"
    where = "g (bool[2] c, {}[2] x) => (y) {{y = Where(c, x, x)}}"
    assert [outcome(book, where.format(dtype)) for dtype in ("int64", "float")] == ["takes", "refuses"]
    assert outcome(book, node("com.microsoft.Gelu", "float16[2]")) == "takes"
    assert outcome(book, node("com.microsoft.Gelu")) == "refuses"


def test_a_type_that_is_not_known_is_neither_taken_nor_refused():
    assert outcome(read("cuda/gpu", KERNELS), "g (x) => (y) {y = Relu(x)}", 13) == "unknown"


def test_tensorrt_notes_become_rules_or_doubts():
    table = """From opset 9 to opset 18.
| Abs | Y | FP32 |
| AveragePool | Y | FP32 |
| Det | N |
| Neg | Y | FP32 | Not on Sundays
| ReduceSum | Y | FP32 | Fixed `axes`
"""
    book = read("nvtensorrtrtx/gpu", table)
    models = [node("Abs"), node("Abs", "int32[2]"), node("Det", "float[2,2]"), node("Neg"), SUM, FIXED_SUM]
    assert [outcome(book, m) for m in models] == ["takes", "refuses", "refuses", "unknown", "refuses", "takes"]
    pool = node("AveragePool<kernel_shape=[2,2]>", "float[1,1,4,4]")
    assert [outcome(book, pool, opset) for opset in (18, 19)] == ["takes", "unknown"]
    assert outcome(read("nvtensorrtrtx/gpu", table.replace("Fixed `axes`", "")), SUM) == "takes"
    assert outcome(read("nvtensorrtrtx/gpu", table.replace("`axes`", "`axes`. Odd sizes")), FIXED_SUM) == "unknown"


def test_migraphx_cells_span_lines():
    table = """
+------+----+-------+--+
| Soft | ✅ | FP16, |  |
| plus |    | FP32  |  |
+------+----+-------+--+
| Abs  | ❌ |       |  |
+------+----+-------+--+
"""
    book = read("migraphx/gpu", table)
    models = [node("Softplus"), node("Softplus", "double[2]"), node("Abs"), node("Neg")]
    assert [outcome(book, model) for model in models] == ["takes", "unknown", "refuses", "unknown"]


def test_ryzen_has_a_column_for_each_scheme():
    table = """
| Ops  | BF16 | A16W8 | A8W8 | XINT8 |
| Abs  | Y    |       | Y    | Y     |
| Neg  |      | Y     |      | Y     |
| Relu |      | Y     | Y    | Y     |
"""
    book = read("vitisai/npu", table)
    for op, expected in {"Abs": ["takes", "refuses", "takes"], "Neg": ["refuses", "takes", "unknown"]}.items():
        assert [outcome(book, m, 21) for m in (node(op), quantized(op, "int16"), quantized(op, "int8"))] == expected
    assert outcome(book, node("Relu")) == "refuses"
    assert outcome(read("vitisai/npu", table + "| Max | Y | | | |"), node("Relu")) == "takes"


def test_coreml_serves_both_devices():
    book = read("coreml/npu", "|ai.onnx:Argmax||\n|ai.onnx:Conv|1D/2D|\n|ai.onnx:Abs|Sometimes|")
    assert (book.devices, book.basis) == (["npu", "gpu"], "made up")
    models = [node("ArgMax"), CONV, node("Conv", "float[1,1,1,1,1]", "x, x"), node("Abs"), node("Neg")]
    assert [outcome(book, model) for model in models] == ["takes", "takes", "refuses", "unknown", "refuses"]


def test_openvino_judges_the_npu_by_the_lists_for_the_cpu():
    source = """supported_op_mode = {
        {"Abs", V_1, {"CPU", "GPU"}}, {"Neg", V_1, {"CPU"}}, {"Exp", V_1, {"GPU"}}, {"HardMax", V_1, {"GPU"}},
        // {"Sin", V_1, {"CPU", "GPU"}},
    };
    supported_types_cpu_.insert(pair(V_1, TensorProto_DataType_FLOAT));
    supported_types_gpu_.insert(pair(V_1, TensorProto_DataType_FLOAT16));
    no_dimension_supported_.push_back({"Neg", V_1, {"All"}});"""
    gpu, npu = read("openvino/gpu", source), read("openvino/npu", source)
    assert (list(gpu.rules), list(npu.rules), npu.devices) == (["Abs", "Exp"], ["Abs", "Neg"], ["npu"])
    assert [outcome(book, node("Abs")) for book in (gpu, npu)] == ["refuses", "takes"]
    assert [outcome(npu, node(op, "float")) for op in ("Abs", "Neg")] == ["refuses", "takes"]


@pytest.mark.parametrize("provider", [*READERS, "qnn"])
def test_the_wrong_file_is_bad_input(provider):
    with pytest.raises(BadInput, match=provider):
        read(f"{provider}/gpu", "# Notes\n| a | b |\n")


@pytest.mark.parametrize("target", SHIPPED)
def test_every_shipped_book_takes_a_conv_and_refuses_a_determinant(target):
    book = shipped(target)
    assert book.source == "documented"
    assert target.split("/")[1] in book.devices
    assert [outcome(book, model) for model in (CONV, node("Relu"), FIXED_SUM)] == ["takes"] * 3
    assert outcome(book, node("Det", "float[2,2]")) == "refuses"


@pytest.mark.parametrize(
    ("target", "model", "opset", "expected"),
    [
        ("cuda/gpu", CONV, 22, "takes"),
        ("dml/gpu", CONV, 22, "refuses"),
        ("cuda/gpu", node("Clip", "int32[2]"), 17, "refuses"),
        ("dml/gpu", node("Clip", "int32[2]"), 17, "takes"),
        ("cuda/gpu", node("LayerNormalization", "float[3]", "x, x"), 14, "takes"),
        ("nvtensorrtrtx/gpu", SUM, 17, "refuses"),
        ("nvtensorrtrtx/gpu", resize('mode="linear"'), 19, "takes"),
        ("nvtensorrtrtx/gpu", resize('mode="linear", antialias=1'), 19, "refuses"),
        ("nvtensorrtrtx/gpu", "g (uint8[2] x, float s) => (y) {y = DequantizeLinear(x, s)}", 17, "refuses"),
        ("nvtensorrtrtx/gpu", "g (int8[2] x, float s, int8 z) => (y) {y = DequantizeLinear(x, s, z)}", 17, "unknown"),
        ("migraphx/gpu", CONV, 22, "takes"),
        ("migraphx/gpu", resize('mode="cubic"'), 19, "refuses"),
        ("migraphx/gpu", node("IsNaN"), 17, "refuses"),
        ("vitisai/npu", quantized("Relu", "uint8"), 21, "takes"),
        ("vitisai/npu", quantized("Erf", "uint16"), 21, "refuses"),
        ("vitisai/npu", node("Relu", "float[N]"), 17, "unknown"),
        ("coreml/npu", node("Transpose", "float[1,2,3,4,5,6]"), 17, "refuses"),
        ("coreml/npu", resize('mode="linear"'), 19, "unknown"),
        ("openvino/gpu", node("Relu", "double[2]"), 17, "refuses"),
        ("openvino/gpu", node("ReduceMean<keepdims=0>"), 18, "refuses"),
        ("openvino/gpu", node("Sinh"), 17, "refuses"),
        ("openvino/npu", node("Sinh"), 17, "takes"),
    ],
)
def test_shipped_restrictions(target, model, opset, expected):
    assert outcome(shipped(target), model, opset) == expected
