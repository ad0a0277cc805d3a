"""Every stage: its name in reports, its function under stages/, its result, and the libraries that it calls."""

from onnxfit.cache.blobs import Blob
from onnxfit.stages.analyze.records import Advice, Analysis, Findings, Patterns, Resolved
from onnxfit.stages.model.records import Model, Outline, Summary
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.partition.records import Partition, Validation
from onnxfit.stages.providers.records import Answer, Placement, RuleBook, Survey
from onnxfit.stages.verify.records import Latency, Samples, Verification

from ..execution.tasks import Stage

GRAPH = ("onnx", "onnx-ir", "numpy", "protobuf")
RUNTIME = (*GRAPH, "onnxruntime")
LIBRARIES = (*RUNTIME, "onnxscript")

digest = Stage("digest", "model.identify:digest", str, reads_user_files=True)
scan = Stage("scan", "model.load:scan", Outline, GRAPH, reads_user_files=True)
load = Stage("load", "model.load:load", Model, GRAPH, reads_user_files=True)
weights = Stage("weights", "model.load:weights", Model, GRAPH, reads_user_files=True)
pin = Stage("pin", "model.shapes:pin", Model, GRAPH)
summary = Stage("summary", "model.graphs:summarize", Summary, GRAPH)

prepare = Stage("prepare", "optimize.prepare:prepare", Model, GRAPH)
PIPES = {
    pipe: Stage(pipe, f"optimize.{pipe}.pipe:{pipe}", Step, LIBRARIES)
    for pipe in ("ort_graph", "rewrite", "fusion", "surgery")
}
level = Stage("level", "optimize.levels:level", Model, RUNTIME)

resolve = Stage("resolve", "analyze.resolve:resolve", Resolved, RUNTIME)
patterns = Stage("patterns", "analyze.patterns:patterns", Patterns, GRAPH)
check = Stage("check", "analyze.check:check", Findings, GRAPH)
probe = Stage("probe", "providers.probe:probe", Answer, GRAPH)
compile_whole = Stage("compile", "analyze.compile:compile_whole", Placement, GRAPH)
inform = Stage("inform", "analyze.inform:inform", Advice, LIBRARIES)
aggregate = Stage("aggregate", "analyze.aggregate:aggregate", Analysis)
offenders = Stage("offenders", "analyze.offenders:offenders", dict[str, Blob], GRAPH)

inputs = Stage("inputs", "samples.inputs:inputs", Samples, RUNTIME)
outputs = Stage("outputs", "samples.outputs:outputs", Samples, RUNTIME)
verify = Stage("verify", "samples.compare:verify", Verification, GRAPH)
divergence: Stage[str | None] = Stage("divergence", "verify.divergence:divergence", str | None, RUNTIME)
latency: Stage[Latency | None] = Stage("latency", "verify.latency:latency", Latency | None, RUNTIME, cached=False)

partition = Stage("partition", "partition.blocks:partition", Partition, RUNTIME)
validate = Stage("validate", "partition.validate:validate", Validation, RUNTIME)
extract = Stage("extract", "partition.extract:extract", Model, RUNTIME)

subjects = Stage("subjects", "providers.survey:subjects", tuple[str, ...], GRAPH)
survey = Stage("survey", "providers.survey:survey", Survey, GRAPH)
table = Stage("table", "providers.tables:import_table", RuleBook, GRAPH)
