"""The commands, and the flags that are another spelling of an override."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    name: str
    key: str
    commands: str
    value: object = None
    """What a switch sets its key to. None for a flag that takes a value."""
    metavar: str | None = None
    help: str | None = None


FLAGS = (
    Flag(
        "--ep",
        "ep",
        "analyze build partition rules",
        metavar="NAME",
        help="The provider: qnn, openvino, cuda, …, auto or all.",
    ),
    Flag("--device", "device", "analyze build partition rules", metavar="cpu|gpu|npu|auto|all"),
    Flag("--information", "analyze.information", "analyze build", True),
    Flag("--no-information", "analyze.information", "analyze build", False, help="Lint only."),
    Flag("--run-unknown-op", "analyze.run_unknown_op", "analyze build partition", True),
    Flag(
        "--no-run-unknown-op", "analyze.run_unknown_op", "analyze build partition", False, help="Leave those UNKNOWN."
    ),
    Flag("--compile", "analyze.compile", "analyze build partition", True),
    Flag("--htp-metadata", "analyze.htp_metadata", "analyze build", metavar="FILE"),
    Flag("--max-optim-iterations", "build.max_optim_iterations", "build", metavar="N"),
    Flag("--no-analyze", "build.analyze", "build", False, help="One pass of the optimizer, without the loop."),
    Flag("--allow-unsupported-nodes", "build.allow_unsupported", "build", True),
    Flag("--no-verify", "verify.enabled", "optimize build levels", False, help="Do not compare outputs."),
    Flag("--inputs", "verify.inputs", "optimize build verify levels", metavar="FILE.npz"),
    Flag("--time", "latency.enabled", "optimize build levels", True),
    Flag("--external-data", "save.external_data", "optimize build partition", True),
    Flag("--granularity", "partition.granularity", "partition", metavar="layer|sublayer"),
    Flag("--rebuild", "cache.rebuild", "analyze optimize build rebuild verify levels partition rules", True),
)
COMMANDS = {
    "analyze": (
        "Say which nodes will fall back to the CPU, and why.",
        "model.onnx ep=qnn",
        "zoo/ ep=all --html zoo.html",
    ),
    "optimize": (
        "Apply the chosen capabilities, and prove that the outputs match.",
        "model.onnx optim=portable -o out.onnx",
        "model.onnx --enable-gelu-fusion",
    ),
    "build": (
        "Rewrite a model until it fits a provider; write it and its lock file.",
        "model.onnx ep=qnn +shapes.batch_size=1 -o out.onnx",
        "model.onnx ep=qnn --multirun optim=default,portable,max",
    ),
    "rebuild": (
        "Make the same bytes again from a lock file.",
        "out.onnx.lock.json",
        "out.onnx.lock.json moved.onnx -o again.onnx",
    ),
    "verify": ("Compare the outputs of two models.", "model.onnx out.onnx"),
    "levels": ("Show what each of ONNX Runtime's optimization levels does.", "model.onnx --time"),
    "partition": (
        "Split a model into named blocks, as AMD Quark reads them.",
        "model.onnx ep=qnn",
        "model.onnx --validate blocks.json",
    ),
    "rules": (
        "Show, measure or import a provider's rules.",
        "show Transpose ep=qnn",
        "generate ep=qnn -o rules/",
        "import operators.md ep=tensorrt -o rules/",
    ),
    "cache": ("Inspect or trim the cache.", "info", "prune cache.size_limit_gb=5"),
}
ACTIONS = {"rules": ("show", "generate", "import"), "cache": ("info", "verify", "prune", "clear")}
POSITIONALS = {"rebuild": "LOCK [MODEL]", "verify": "MODEL OTHER", "rules": "[OP...|TABLE]", "cache": ""}
