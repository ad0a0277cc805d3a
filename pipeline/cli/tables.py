"""The commands, the flags that are another way to write an override, and the options that are not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Flag:
    name: str
    key: str
    commands: str
    value: object = None
    """What a switch sets its key to. None for a flag that takes a value."""
    metavar: str | None = None
    help: str | None = None


# fmt: off
COMMANDS = {
    "analyze": ("Say which nodes will fall back to the CPU, and why.",
                "model.onnx ep=qnn", "zoo/ ep=all --html zoo.html"),
    "optimize": ("Apply the chosen capabilities, and check that the outputs match.",
                 "model.onnx optim=portable -o out.onnx", "model.onnx --enable-gelu-fusion"),
    "build": ("Rewrite a model until it fits a provider; write it and its lock file.",
              "model.onnx ep=qnn +shapes.batch_size=1 -o out.onnx",
              "model.onnx ep=qnn quantize=auto --data samples.npz --context",
              "model.onnx ep=qnn +shapes.batch_size=1 +buckets.sequence_length=[64,256]",
              "decoder.onnx ep=qnn decoder.cache_length=512",
              "model.onnx ep=qnn --multirun optim=default,portable,max"),
    "rebuild": ("Make the same bytes again from a lock file.",
                "out.onnx.lock.json", "out.onnx.lock.json moved.onnx -o again.onnx"),
    "verify": ("Compare the outputs of two models, or those of one on a device and on the CPU.",
               "model.onnx out.onnx", "model.onnx --on-device ep=qnn --data samples.npz"),
    "levels": ("Show what each of ONNX Runtime's optimization levels does.", "model.onnx --time"),
    "partition": ("Split a model into named blocks, as AMD Quark reads them.",
                  "model.onnx ep=qnn", "model.onnx --validate blocks.json"),
    "rules": ("Show, measure or import a provider's rules.",
              "show Transpose ep=qnn", "generate ep=qnn -o rules/", "import operators.md ep=tensorrt -o rules/"),
    "cache": ("Inspect or trim the cache.", "info", "prune cache.size_limit_gb=5"),
}
ACTIONS = {"rules": ("show", "generate", "import"), "cache": ("info", "verify", "prune", "clear")}
POSITIONALS = {"rebuild": "LOCK [MODEL]", "verify": "MODEL [OTHER]", "rules": "[OP...|TABLE]", "cache": ""}
ALL = " ".join(COMMANDS)
MODELLED = "analyze optimize build verify levels partition"
WORKING = f"{MODELLED} rebuild rules"
JUDGING = "analyze build partition"
TARGETED = f"{JUDGING} optimize verify rules"

FLAGS = (
    Flag("--ep", "ep", TARGETED, metavar="NAME", help="The provider: qnn, openvino, cuda, …, auto or all."),
    Flag("--device", "device", TARGETED, metavar="cpu|gpu|npu|auto|all"),
    Flag("--shape", "shapes", MODELLED, metavar="DIM=SIZE"),
    Flag("--value", "values", MODELLED, metavar="INPUT=VALUE"),
    Flag("--chip", "ep.chip", TARGETED, metavar="NAME"),
    Flag("--information", "analyze.information", "analyze build", True),
    Flag("--no-information", "analyze.information", "analyze build", False, help="Lint only."),
    Flag("--run-unknown-op", "analyze.run_unknown_op", JUDGING, True),
    Flag("--no-run-unknown-op", "analyze.run_unknown_op", JUDGING, False, help="Leave those UNKNOWN."),
    Flag("--compile", "analyze.compile", JUDGING, True),
    Flag("--htp-metadata", "analyze.htp_metadata", "analyze build", metavar="FILE"),
    Flag("--max-optim-iterations", "build.max_optim_iterations", "build", metavar="N"),
    Flag("--no-analyze", "build.analyze", "build", False, help="One pass of the optimizer, without the loop."),
    Flag("--allow-unsupported-nodes", "build.allow_unsupported", "build", True),
    Flag("--strict", "build.strict", "build", True),
    Flag("--baseline", "gate.baseline", "analyze build", metavar="REPORT.json"),
    Flag("--no-verify", "verify.enabled", "optimize build levels", False, help="Do not compare outputs."),
    Flag("--data", "data.path", "analyze optimize build rebuild verify levels", metavar="PATH"),
    Flag("--quantize", "quantize", "build", metavar="SCHEME", help="w8a16, w8a8, w4a16 or auto. It needs --data."),
    Flag("--metric", "verify.metric", "optimize build verify", metavar="NAME"),
    Flag("--keep-failed", "build.keep_failed", "build", True),
    Flag("--on-device", "verify.on_device", "optimize build verify", True, help="Run the result on the provider."),
    Flag("--no-on-device", "verify.on_device", "optimize build verify", False, help="Compare on the CPU only."),
    Flag("--estimate", "estimate.enabled", "analyze build", True, help="Predict the time on the chip."),
    Flag("--no-estimate", "estimate.enabled", "analyze build", False, help="Predict no time, and aim for size."),
    Flag("--time", "latency.enabled", "optimize build levels", True),
    Flag("--external-data", "save.external_data", "optimize build partition", True),
    Flag("--context", "save.context", "build", True),
    Flag("--granularity", "partition.granularity", "partition", metavar="layer|sublayer"),
    Flag("--rebuild", "cache.rebuild", WORKING, True),
)

SWITCH = {"action": "store_true"}
FILE = {"type": Path, "metavar": "FILE"}
FOLDER = {"type": Path, "metavar": "FOLDER"}
LEVELS = {"action": "append", "type": str.lower, "choices": ("partial", "unsupported", "unknown")}
LEVELS |= {"nargs": "?", "const": "unsupported"}
OPTIONS: tuple[tuple[str, str, dict[str, Any], str], ...] = (
    ("-m --model", MODELLED, {"action": "append", "metavar": "PATH"}, "A model. Before an override, -m is --multirun."),
    ("-o --output", "analyze", FILE, "Save the JSON report."),
    ("-o --output", "optimize build rebuild partition rules", FILE, "Where to write; with several jobs, a folder."),
    ("--enable-NAME", "optimize build", SWITCH, "Turn a capability on. (optim.NAME=true)"),
    ("--disable-NAME", "optimize build", SWITCH, "Turn a capability off. (optim.NAME=false)"),
    ("--list-capabilities", "optimize build", SWITCH, "List the capabilities."),
    ("--list-rewrites", "optimize build", SWITCH, "List the rewrite rules."),
    ("--save-node", "analyze optimize build verify", LEVELS,
     "Write each such node, and the first that the device gets wrong, as a model of its own. Repeatable."),
    ("--optim-config", "analyze", FILE, "Save autoconf's suggestions as a config file."),
    ("--sample", "rules", {"type": int, "metavar": "N"}, "Probe one in N, and write only how the chip differs."),
    ("--validate", "partition", FILE, "Check a partition file instead of writing one."),
    ("--extract", "partition", FOLDER, "Write each block as a runnable model."),
    ("--html", "analyze optimize build levels", FILE, "Write the report as one self-contained page."),
    ("--csv", "analyze optimize build", FILE, "Write the ranked table of the jobs."),
    ("--junit", "analyze optimize build", FILE, "Write each job as a test case, for a CI system."),
    ("--markdown", "analyze optimize build", FILE, "Write a summary, for a CI system or a pull request."),
    ("--multirun", "analyze optimize build levels partition", SWITCH, "Sweep over lists, range() and glob()."),
    ("-c --config", ALL, FILE, "A YAML or JSON file of keys. The command line wins over it."),
    ("-cn --config-name", ALL, {"metavar": "NAME"}, "As -c, for NAME.yaml in the folder of --config-path."),
    ("-cp --config-path", ALL, FOLDER, "The folder of that file and of its groups."),
    ("--config-dir", ALL, FOLDER, "Your own groups, and choices for ep, optim, quantize and executor."),
    ("--cfg", ALL, {"choices": ("job",)}, "Print the composed config, and stop."),
    ("--dry-run", WORKING, SWITCH, "Show the task graph and what would run."),
    ("--explain", WORKING, SWITCH, "Say why each task ran."),
    ("--json", ALL, SWITCH, "Print one JSON document and nothing else."),
    ("-v --verbose", ALL, SWITCH, "Show every cause, node and remark."),
    ("-q --quiet", ALL, SWITCH, "Show only verdicts and errors."),
)
"""For each option: its names, the commands that have it, its keywords for argparse, and its help."""
# fmt: on
